"""What the model learnt from, and how it improved from round to round."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.figures import Json
from fedretina.report import charts
from fedretina.report.blocks import Cell, Panel, Plot, Section, Table
from fedretina.report.estimates import Estimate
from fedretina.report.result import Result
from fedretina.report.words import SPLITS, counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For each site, its number of images of each class.
Counts = Mapping[str, Sequence[int]]
_LEARNING = "Learning curves"


def labels(result: Result) -> Section:
    splits = label_counts(result.sites)
    if not splits:
        return Section("The images", [])
    rows: list[list[str | int]] = [
        [site, split, *counts, sum(counts)]
        for split, sites in splits.items()
        for site, counts in sites.items()
    ]
    header = ["Images", *result.classes, "All"]
    totals: list[list[str | int]] = [
        [split, *map(sum, zip(*sites.values(), strict=True)), sum(map(sum, sites.values()))]
        for split, sites in splits.items()
    ]
    over = "the sites that give their counts" if result.withholding else "all sites"
    together = Table("labels", f"Images by class, over {over}.", header, totals)
    if result.site_count == 1:
        return Section("The images", [together])
    drawn = ("Training", "Test") if result.test else ("Training",)
    shown = {f"{split} images": sites for split, sites in splits.items() if split in drawn}
    return Section(
        "Labels by site",
        [
            *_gaps(splits.get("Training", {})),
            label_plot("labels-by-site", "Each site's images, by class.", shown, result.classes),
            together,
            Table("labels-by-site", "", ["Site", *header], rows, shown=False),
        ],
    )


def label_counts(sites: Mapping[str, Json]) -> dict[str, Counts]:
    """By split. A model that was only scored has test images alone."""
    if not sites:
        return {}
    if not all("images" in site for site in sites.values()):
        return {"Test": {name: list(map(sum, site["confusion"])) for name, site in sites.items()}}
    return {
        title: {name: list(site["images"][split].values()) for name, site in sites.items()}
        for split, title in SPLITS.items()
    }


def label_plot(
    name: str, caption: str, panels: Mapping[str, Counts], classes: Sequence[str]
) -> Plot:
    caption += charts.first_rows(max(map(len, panels.values())), "sites")
    drawn = [charts.stacked_bars(title, counts, classes) for title, counts in panels.items()]
    return Plot(name, caption, drawn)


def _gaps(training: Counts) -> list[str]:
    if lacking := sum(not all(counts) for counts in training.values()):
        return [
            f"At {lacking} of the {len(training)} sites, at least one class is missing from "
            "the training images. Such a site could not learn that class alone."
        ]
    return []


def learning(result: Result) -> Section:
    if not result.rounds:
        return Section(_LEARNING, [])
    columns = zip(result.rounds, *map(result.validation, ("loss", "accuracy")), strict=True)
    history = [(record["round"], record.get("train_loss"), *rest) for record, *rest in columns]
    rows: list[list[Cell]] = [[number, *map(Estimate, values)] for number, *values in history]
    header = ["Round", "Training loss", "Validation loss", "Validation accuracy"]
    table = Table("learning", "", header, rows, shown=False)
    if len(history) == 1:
        return Section(_LEARNING, ["Training took a single round, so there is no curve.", table])
    kept = result.metrics["chosen"].get("round")
    caption = (
        "Loss measures the model's error; lower is better. Validation images steer the choice of "
        "model, and are kept apart from the test images."
    )
    if kept is not None:
        caption += f" The model of round {kept} was kept (dotted line)."
    if "l2" in result.metrics["chosen"]:
        caption += " Each round shows the candidate that was best on them so far."
    took = f"Training took {counted(len(history), 'round')}."
    plot = Plot("learning", caption, _curves(np.array(history, float), kept))
    return Section(_LEARNING, [took, plot, table])


def _curves(history: Array, kept: int | None) -> list[Panel]:
    rounds, training, validation, accuracy = history.T
    on_training, on_validation = (replace(charts.line(n), marker="") for n in (1, 0))

    def frame(axes: "Axes") -> None:
        axes.set_xlabel("Round")
        axes.locator_params(axis="x", integer=True, nbins=5)
        axes.grid(axis="y")
        if kept is not None:
            axes.axvline(kept, color=charts.GREY, linestyle=":", linewidth=1)

    def losses(axes: "Axes") -> None:
        axes.plot(rounds, training, **charts.as_line(on_training))
        axes.plot(rounds, validation, **charts.as_line(on_validation))
        axes.set_ylim(bottom=0)
        charts.graduate(axes.yaxis, "score")
        frame(axes)

    def accuracies(axes: "Axes") -> None:
        axes.plot(rounds, accuracy, **charts.as_line(on_validation))
        axes.set_ylim(0, 1.01)
        charts.graduate(axes.yaxis, "share")
        frame(axes)

    key = [("training", on_training), ("validation", on_validation)]
    return [Panel("Loss", 110, losses, key), Panel("Validation accuracy", 110, accuracies)]
