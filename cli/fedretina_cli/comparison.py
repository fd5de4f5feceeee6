"""`compare`, and a comparison's result in a few lines."""

from pathlib import Path
from typing import Annotated

import typer

from fedretina.settings.comparing import Comparing
from fedretina.settings.fields import validated
from fedretina_cli.options import Given, Out, Overwrite, settings_options
from fedretina_cli.scoring import Folders
from fedretina_cli.terminal import progress_bars, say, say_table, warn

commands = typer.Typer()

First = Annotated[Path, typer.Argument(metavar="RUN", help="The model to compare with.")]
Second = Annotated[
    Path, typer.Argument(metavar="RUN", help="The other. Differences are its figures less those.")
]
_SHOWN = ("auc", "sensitivity", "specificity", "accuracy", "balanced_accuracy", "kappa", "brier")


@commands.command()
@settings_options(Comparing, without={"test"})
def compare(
    given: Given,
    first: First,
    second: Second,
    data: Folders,
    out: Out,
    overwrite: Overwrite = False,
) -> None:
    """Score two models on the same patients, and give the paired differences."""
    from fedretina_simulation import comparison

    settings = validated(Comparing, given)
    with progress_bars() as progress:
        comparison.compare(
            first, second, data, out, settings, overwrite=overwrite, progress=progress
        )
    show_comparison(out)


def show_comparison(folder: Path) -> None:
    from fedretina.metrics.figures import term_for
    from fedretina.results.documents import read_metrics
    from fedretina_cli.results import show_report, with_interval

    metrics = read_metrics(folder)
    for warning in metrics["warnings"]:
        warn(warning)
    found = metrics["comparison"]
    first, second = (model["name"] for model in found["models"])
    kind = "synthetic images" if metrics["synthetic"] else "images"
    say(f"On the same {found['first']['n']} {kind} (95% interval):")
    rows = [
        [
            term_for(key),
            *(with_interval(found[part], key) for part in ("first", "second", "difference")),
        ]
        for key in _SHOWN
        if not isinstance(found["first"].get(key, {}), dict)
    ]
    say_table(["", first, second, f"{second} - {first}"], rows)
    say(f"The result is in {folder}")
    show_report(folder)
