"""The result at each site, and in each group."""

from collections.abc import Mapping

from fedretina.metrics.figures import Json
from fedretina.report.blocks import Block, Cell, Section, Table
from fedretina.report.estimates import estimate
from fedretina.report.result import Result
from fedretina.report.words import FIGURES, shift_name


def by_site(result: Result) -> Section:
    parts = result.sites if len(result.sites) > 1 else {}
    return Section("Results by site", _breakdown(result, "sites", "Site", parts))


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
