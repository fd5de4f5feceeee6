"""The result at each site and in each group, and what each site gained by joining."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from fedretina.metrics.figures import TOO_FEW, Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Plot, Section, Table
from fedretina.report.estimates import Estimate, estimate
from fedretina.report.result import Result
from fedretina.report.words import FIGURES, listed, shift_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ALL = "All sites"
_VERDICTS = {1: "yes", 0: "cannot tell", -1: "no"}


def by_site(result: Result) -> Section:
    blocks = _breakdown(result, "sites", "Site", result.sites if result.site_count > 1 else {})
    if result.withholding:
        blocks.append(
            f"The figures of {listed(result.withholding)} are withheld by the site's policy. "
            "They count in the results over all sites."
        )
    return Section("Results by site", blocks)


def by_group(result: Result) -> Section:
    column = result.metrics.get("group_by") or ""
    blocks = _breakdown(result, "groups", column, result.metrics.get("groups", {}))
    return Section(f"Results by {column}", blocks)


def _breakdown(result: Result, name: str, title: str, parts: Mapping[str, Json]) -> list[Block]:
    if not parts:
        return []
    keys = result.main_figures
    rows: list[list[Cell]] = [
        [part, figures["n"], *(estimate(figures, key) for key in keys)]
        for part, figures in parts.items()
    ]
    caption = (
        f"Results on the {'unaltered ' * bool(result.shifts)}test images, with 95% intervals. With "
        "few images the figures are unsteady, and near 100% the intervals are too narrow; a "
        "perfect score has none. AUC is undefined where the images are all of one class."
    )
    blocks: list[Block] = [
        Table(name, caption, [title, "Images", *map(FIGURES.__getitem__, keys)], rows)
    ]
    if result.shifts:
        rows = [
            [part, *(estimate(figures["shifts"][shift], "auc_drop") for shift in result.shifts)]
            for part, figures in parts.items()
        ]
        header = [title, *(f"AUC drop, {shift_name(shift)}" for shift in result.shifts)]
        caption = "The AUC lost to each fault, with 95% intervals."
        blocks.append(Table(f"{name}-by-shift", caption, header, rows))
    return blocks


def joining_verdict(result: Result) -> str | None:
    if not (alone := result.metrics.get("alone")):
        return None
    gain = estimate(alone, "accuracy_gain")
    if gain.too_few:
        return f"There are {TOO_FEW} to tell whether joining was worth it."
    opening = {
        1: "Joining was worth it",
        0: "This test cannot tell whether joining was worth it",
        -1: "Joining did not pay",
    }[gain.direction]
    return (
        f"{opening}: models trained at each site alone were right for "
        f"{estimate(alone, 'accuracy').text} of their sites' test images, and the shared model's "
        f"gain over them was {gain}."
    )


def joining(result: Result) -> Section:
    title, verdict = "Was joining worth it?", joining_verdict(result)
    if not verdict:
        return Section(title, [])
    compared = {name: site for name, site in result.sites.items() if site["alone"]}
    pairs = [(name, estimate(site, "accuracy"), site["alone"]) for name, site in compared.items()]
    pooled = result.metrics["alone"]
    # Not the pooled test accuracy: a site without a model of its own is on neither side.
    shared = Estimate(pooled["accuracy"] + pooled["accuracy_gain"], unit="share")
    rows: list[list[Cell]] = [
        [
            name,
            alone["n"],
            Estimate(together.value, unit="share"),
            Estimate(alone["accuracy"], unit="share"),
            gain := estimate(alone, "accuracy_gain"),
            TOO_FEW if gain.too_few else _VERDICTS[gain.direction],
        ]
        for name, together, alone in [
            *pairs,
            *[(_ALL, shared, pooled)] * (len(pairs) > 1 or bool(result.withholding)),
        ]
    ]
    blocks: list[Block] = [
        "Each site also fitted a classifier to its own images alone, on the same pretrained "
        "network, and scored both on its own test patients."
    ]
    if unseen := sum(map(_tested_on_unseen_classes, compared.values())):
        blocks.append(
            f"At {unseen} of these {len(compared)} sites the test images include a class that the "
            "site had no training image of. Alone it can never name such a class, which counts in "
            "the gain."
        )
    header = ["Site", "Images", "Shared model", "Alone", "Gain, points", "Worth it?"]
    about = "“Yes” means that the gain's whole 95% interval lies above zero; “no”, below it."
    if pairs:
        shown = pairs[: charts.MOST_ROWS]
        caption = "Accuracy on each site's test patients, with 95% intervals."
        if shown != pairs:
            caption += f" The first {len(shown)} sites are shown."
        blocks.append(
            Plot("joining", caption, charts.height_for(len(shown)), partial(_draw_joining, shown))
        )
    return Section(title, [*blocks, Table("joining", about, header, rows)])


def _tested_on_unseen_classes(site: Json) -> bool:
    images = site["images"]
    return any(count and not images["train"][name] for name, count in images["test"].items())


def _draw_joining(pairs: list[tuple[str, Estimate, Json]], figure: "Figure") -> None:
    (axes,) = charts.panels(figure, 1)
    names, shared, alone = zip(*pairs, strict=True)
    handles = charts.intervals(axes, names, [shared, [estimate(a, "accuracy") for a in alone]])
    axes.set(xlim=(-0.01, 1.01), xlabel="Accuracy")
    charts.key_above(figure, handles, ["shared model", "the site alone"])
