"""Who had which images."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fedretina.metrics.figures import Json
from fedretina.report import charts
from fedretina.report.blocks import Plot, Section, Table
from fedretina.report.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# For each site, its number of images of each class.
Counts = Mapping[str, Sequence[int]]
_SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}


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
    together = Table("labels", "Images by class, over all sites.", header, totals)
    if len(result.sites) == 1:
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
        for split, title in _SPLITS.items()
    }


def label_plot(
    name: str, caption: str, panels: Mapping[str, Counts], classes: Sequence[str]
) -> Plot:
    sites = max(map(len, panels.values()))
    if sites > charts.MOST_ROWS:
        caption += f" The first {charts.MOST_ROWS} of {sites} sites are shown."
    height = charts.height_for(min(sites, charts.MOST_ROWS), 0.19)
    return Plot(name, caption, height, partial(_draw, panels, classes))


def _draw(panels: Mapping[str, Counts], classes: Sequence[str], figure: "Figure") -> None:
    same_sites = len({tuple(counts) for counts in panels.values()}) == 1
    for axes, (title, counts) in zip(
        charts.panels(figure, len(panels), sharey=same_sites), panels.items(), strict=True
    ):
        handles = charts.stacked_bars(axes, dict(list(counts.items())[: charts.MOST_ROWS]))
        axes.set_title(charts.label(title))
    charts.key_above(figure, handles, classes)


def _gaps(training: Counts) -> list[str]:
    if lacking := sum(not all(counts) for counts in training.values()):
        return [
            f"At {lacking} of the {len(training)} sites, at least one class is missing from "
            "the training images. Such a site could not learn that class alone."
        ]
    return []
