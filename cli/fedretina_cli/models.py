"""The commands that score a trained model."""

from pathlib import Path
from typing import Annotated

import typer

from fedretina.settings.fields import validated
from fedretina.settings.scoring import Auditing, Scoring
from fedretina_cli.options import Given, Out, Overwrite, Run, settings_options
from fedretina_cli.terminal import progress_bars

commands = typer.Typer()

Folders = Annotated[list[Path], typer.Argument(metavar="DATA...", help="Labelled image folders.")]


@commands.command()
@settings_options(Scoring, without={"test"})
def evaluate(given: Given, run: Run, data: Folders, out: Out, overwrite: Overwrite = False) -> None:
    """Score a trained model on other data."""
    from fedretina_cli.results import show_result
    from fedretina_simulation import evaluation

    scoring = validated(Scoring, given)
    with progress_bars() as progress:
        evaluation.evaluate(run, data, out, scoring, overwrite=overwrite, progress=progress)
    show_result(out)


@commands.command()
@settings_options(Auditing, without={"test", "clients", "quorum", "join_timeout", "reply_timeout"})
def robustness(
    given: Given, run: Run, data: Folders, out: Out, overwrite: Overwrite = False
) -> None:
    """Score a trained model under image shifts. Each folder is one robustness client."""
    from fedretina_cli.results import show_result
    from fedretina_simulation.robustness import robustness

    settings = validated(Auditing, given)
    with progress_bars() as progress:
        robustness(run, data, out, settings, overwrite=overwrite, progress=progress)
    show_result(out)
