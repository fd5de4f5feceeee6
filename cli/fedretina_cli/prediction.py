"""The command that classifies images."""

from pathlib import Path
from typing import Annotated

import typer

from fedretina.settings.fields import validated
from fedretina.settings.scoring import Predicting
from fedretina_cli.options import Given, Out, Overwrite, Run, settings_options
from fedretina_cli.terminal import progress_bars, say

commands = typer.Typer()


@commands.command()
@settings_options(Predicting)
def predict(
    given: Given,
    run: Run,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Images or folders.")],
    out: Out,
    overwrite: Overwrite = False,
) -> None:
    """Write a CSV file with each image's class and probabilities."""
    from fedretina.inference import predict_to_csv

    device = validated(Predicting, given).device
    with progress_bars() as progress:
        count = predict_to_csv(
            run, paths, out, device=device, overwrite=overwrite, progress=progress
        )
    say(f"{count} predictions are in {out}")
