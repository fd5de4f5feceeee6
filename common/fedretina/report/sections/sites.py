"""The result at each site and in each subgroup."""

from collections.abc import Mapping, Sequence

from fedretina.core.errors import how_many
from fedretina.metrics.figures import Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Plot, Section, Table
from fedretina.report.estimates import change, estimate
from fedretina.report.result import Result
from fedretina.report.words import FIGURES, change_in, listed, shift_name

_ALL = "All images"


def simulation_in_words(result: Result) -> str | None:
    if not result.simulated:
        return None
    opening = f"The {result.site_count} sites are simulated"
    if not (partition := result.dealt_by):
        source = "folder" if len(result.settings["data"]) > 1 else "value of the column “site”"
        return f"{opening}: one machine played them all, with one site for each {source}."
    how = "at random" if partition == "iid" else f"with uneven classes ({partition})"
    return (
        f"{opening}: one data set was dealt among them {how}. They share its cameras and its "
        "population, so nothing here shows how the model does at another hospital."
    )


def withheld_in_words(names: Sequence[str]) -> list[str]:
    return [
        f"The figures of {listed(names)} are withheld by the site's policy. They count in the "
        "results over all sites."
    ] * bool(names)


def by_site(result: Result) -> Section:
    blocks = _breakdown(result, "sites", "Site", result.sites if result.site_count > 1 else {})
    title = f"Results by {'simulated ' * result.simulated}site"
    return Section(title, [*blocks, *withheld_in_words(result.withholding)])


def by_group(result: Result) -> Section:
    groups, ungrouped = result.metrics.get("groups") or {}, result.metrics.get("ungrouped") or {}
    # The first release had one column, and named its groups by their values.
    only = result.metrics.get("group_by")
    columns: dict[str, dict[str, Json]] = {name: {} for name in ungrouped or [only] if name}
    for name, group in groups.items():
        columns.setdefault(group.get("column") or only or "", {})[group.get("value") or name] = (
            group
        )
    blocks: list[Block] = []
    for number, (column, parts) in enumerate(columns.items(), start=1):
        blocks += _left_out(column, ungrouped.get(column, 0), shown=bool(parts))
        if parts:
            blocks.append(_forest(result, f"subgroups-{number}", column, parts))
        blocks += _breakdown(result, "groups" + f"-{number}" * (number > 1), column, parts)
    rows = [
        [column, *row]
        for column, parts in columns.items()
        for row in _rows(parts, result.main_figures)
    ]
    if rows:
        header = ["Column", "Group", "Images", *map(FIGURES.__getitem__, result.main_figures)]
        blocks.append(Table("subgroups", "", header, rows, shown=False))
    return Section(f"Results by {listed(list(columns))}", blocks)


def _left_out(column: str, images: int, *, shown: bool) -> list[str]:
    if shown and not images:
        return []
    opening = how_many(images, "test image[s] [is|are] in no group below")
    return [
        f"By {column}, {opening if shown else 'no group can be shown'}. An image is left out if "
        "that column is blank, or if its site withholds its group, which would reveal the figures "
        "of too few patients."
        + " Each site decides by itself, so a group may lack some sites' patients."
        * shown
    ]


def _forest(result: Result, name: str, column: str, parts: Mapping[str, Json]) -> Plot:
    rows = [*list(parts.items())[: charts.MOST_ROWS], (_ALL, result.test)]
    panels = [
        charts.forest(
            f"{FIGURES[key]} by {column}",
            [title for title, _ in rows],
            {"": [estimate(figures, key) for _, figures in rows]},
            pooled=[len(rows) - 1],
        )
        for key in result.rates
    ]
    caption = (
        "Each group with its 95% interval; the diamond is all test images. Among many groups, one "
        f"may stand out by chance.{charts.first_rows(len(parts), 'groups')}"
    )
    return Plot(name, caption, panels)


def _rows(parts: Mapping[str, Json], keys: Sequence[str]) -> list[list[Cell]]:
    return [
        [name, part["n"], *(estimate(part, key) for key in keys)] for name, part in parts.items()
    ]


def _breakdown(result: Result, name: str, title: str, parts: Mapping[str, Json]) -> list[Block]:
    if not parts:
        return []
    keys = result.main_figures
    caption = (
        f"Results on the {result.test_images}, with 95% intervals. With few images the figures are "
        "unsteady. AUC is undefined where the images are all of one class."
    )
    header = [title, "Images", *map(FIGURES.__getitem__, keys)]
    tables: list[Block] = [Table(name, caption, header, _rows(parts, keys))]
    if result.shifts:
        faults = list(map(shift_name, result.shifts))
        shifted = {part: [each["shifts"][s] for s in result.shifts] for part, each in parts.items()}
        tables += [
            Table(
                f"{name}-changes",
                "What each fault does to the AUC, with 95% intervals. Below zero is worse.",
                [title, *(f"{change_in('auc')}, {fault}" for fault in faults)],
                [[part, *(change(s, "auc") for s in steps)] for part, steps in shifted.items()],
            ),
            # The same with the other sign, as the first release saved it.
            Table(
                f"{name}-by-shift",
                "",
                [title, *(f"AUC drop, {fault}" for fault in faults)],
                [[p, *(estimate(s, "auc_drop") for s in steps)] for p, steps in shifted.items()],
                shown=False,
            ),
        ]
    return tables
