"""Which images the model refuses, and which it gets wrong."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Panel, Plot, Section, Table
from fedretina.report.estimates import estimate
from fedretina.report.result import Result
from fedretina.report.widths import ems, shortened
from fedretina.report.words import FIGURES, counted, shift_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RATES = ("sensitivity", "specificity")
# The picture of more classes would have no room for their names.
_MOST_DRAWN = 10
# In ems: the longest name of a class, and the room for the names and the matrix together.
_NAME, _ROOM = 7.5, 23


def refusals(result: Result) -> Section:
    title, keys = "Images that would be refused", result.main_figures
    if "ungradable" not in result.test:
        return Section(title, [])
    shifted = [(name, step) for name, ladder in result.severities.items() for step in ladder]
    rows: list[list[Cell]] = [
        [
            f"{shift_name(name)} {view.get('severity') or ''}".strip(),
            view["ungradable"],
            view["gradable"]["n"],
            *(estimate(view["gradable"], key) for key in keys),
        ]
        for name, view in [("clean", result.test), *shifted]
    ]
    about = (
        "In use, a picture that is of the wrong kind or too poor to read is called ungradable, and "
        "gets no diagnosis. All other figures on this page score such images as well."
    )
    caption = "Results on the images that would be answered. Small figures are 95% intervals."
    header = ["Images", "Refused", "Answered", *map(FIGURES.__getitem__, keys)]
    return Section(title, [about, Table("gradable", caption, header, rows)])


def mistakes(result: Result) -> Section:
    classes, confusion = result.classes, result.test["confusion"]
    caption = (
        f"Confusion matrix of the {result.test_images}. Each row is a labelled class, and shows "
        "what the model called its images."
    )
    blocks: list[Block] = [confusion_table("confusion", caption, classes, confusion)]
    if result.referring.classes:
        missed, alarms = result.referring.errors(result.test)
        blocks.append(
            f"It missed {counted(missed, 'image')} that needed referral, and raised "
            f"{counted(alarms, 'false alarm')}."
        )
    if len(classes) <= _MOST_DRAWN:
        caption = "The same counts, shaded by their share of the row. The diagonal is correct."
        blocks.append(Plot("confusion", caption, [_matrix(classes, confusion)]))
    if not result.binary:
        blocks.append(_by_class(result))
    return Section("Where the model goes wrong", blocks)


def confusion_table(
    name: str, caption: str, classes: Sequence[str], confusion: Sequence[Sequence[int]]
) -> Table:
    rows: list[list[Cell]] = [[c, *calls] for c, calls in zip(classes, confusion, strict=True)]
    return Table(name, caption, ["Label", *(f"Called {c}" for c in classes)], rows)


def _by_class(result: Result) -> Table:
    rows: list[list[Cell]] = [
        [name, sum(calls), *(estimate(result.test, key, name) for key in _RATES)]
        for name, calls in zip(result.classes, result.test["confusion"], strict=True)
    ]
    caption = (
        "Sensitivity is the share of a class's images that were found. Specificity is the share "
        "of the other images that were not mistaken for it. Small figures are 95% intervals."
    )
    return Table("classes", caption, ["Class", "Images", *map(FIGURES.__getitem__, _RATES)], rows)


def _matrix(classes: Sequence[str], confusion: Sequence[Sequence[int]]) -> Panel:
    counts, names = np.array(confusion), [shortened(name, _NAME) for name in classes]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    places, widest = range(len(classes)), max(map(ems, names))
    cell = (_ROOM - widest) / len(classes)

    def draw(axes: "Axes") -> None:
        axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1, ec="white", lw=2)
        axes.set_xticks(places, names, rotation=90 * (widest + 0.3 > cell))
        axes.set_yticks(places, names)
        axes.set(xlabel="The model's answer", ylabel="Label")
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        if ems(f"{counts.max():,}") < cell:
            for (row, column), share in np.ndenumerate(shares):
                ink = "white" if share > 0.65 else "black"
                text = f"{counts[row, column]:,}"
                axes.text(column, row, text, ha="center", va="center", color=ink)

    return Panel("Confusion matrix", min(charts.WIDTH * 0.6, 30 * len(classes)), draw)
