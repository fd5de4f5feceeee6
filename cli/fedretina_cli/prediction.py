"""The command that classifies images."""

from pathlib import Path
from typing import Annotated

import typer

from fedretina.settings.fields import validated
from fedretina.settings.predicting import Predicting
from fedretina_cli.options import Given, Out, Overwrite, Run, settings_options
from fedretina_cli.terminal import progress_bars, say, warn

commands = typer.Typer()


@commands.command()
@settings_options(Predicting)
def predict(
    given: Given,
    run: Run,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Images, volumes or folders.")
    ],
    out: Out,
    explain: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also draw class activation maps here.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a CSV file with the class and probabilities of each image or frame."""
    from fedretina.prediction import predict_to_csv

    predicting = validated(Predicting, given)
    with progress_bars() as progress:
        result = predict_to_csv(
            run, paths, out, predicting, explain=explain, overwrite=overwrite, progress=progress
        )
    for finding in result.findings:
        warn("\n  ".join((finding.note, *finding.details)))
    say(f"{len(result.paths)} predictions are in {out}")
    if explain:
        say(f"{len(result.pictures)} activation maps are in {explain}")
