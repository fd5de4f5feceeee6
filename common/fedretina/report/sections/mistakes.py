"""What the model took each class for."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fedretina.core.records import Array
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Plot, Section, Table
from fedretina.report.estimates import estimate
from fedretina.report.result import Result
from fedretina.report.words import FIGURES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NUMBERED = 12
_RATES = ("sensitivity", "specificity")


def mistakes(result: Result) -> Section:
    classes, confusion = result.classes, result.test["confusion"]
    caption = (
        f"Confusion matrix of the {'unaltered ' * bool(result.shifts)}test images. Each row is a "
        "labelled class, and shows what the model called its images. The diagonal is correct."
    )
    rows = [[name, *calls] for name, calls in zip(classes, confusion, strict=True)]
    height = min(1.0 + 0.42 * len(classes) + 1.3 * _crowded(classes), 8)
    blocks: list[Block] = [
        Plot("confusion", caption, height, partial(_draw, np.array(confusion), classes)),
        Table("confusion", "", ["Label", *(f"Called {c}" for c in classes)], rows, shown=False),
    ]
    if not result.binary:
        blocks.append(_by_class(result))
    elif result.card.threshold is not None:
        blocks.append(
            f"The model calls an image {classes[1]} when it gives that class a probability of "
            f"{result.card.threshold:.1%} or more. A lower threshold would miss fewer such images, "
            "and raise more false alarms."
        )
    return Section("Where the model goes wrong", blocks)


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


def _crowded(classes: Sequence[str]) -> bool:
    """Whether the names must stand upright to fit side by side."""
    return len(classes) * max(len(charts.label(name)) for name in classes) > 70


def _draw(confusion: Array, classes: Sequence[str], figure: "Figure") -> None:
    (axes,) = charts.panels(figure, 1)
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    places, names = range(len(classes)), list(map(charts.label, classes))
    axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1, ec="white", lw=2)
    axes.set_xticks(places, names, rotation=90 * _crowded(classes))
    axes.set_yticks(places, names)
    axes.set(xlabel="The model's answer", ylabel="Label")
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if len(classes) <= _MOST_NUMBERED:
        for (row, column), share in np.ndenumerate(shares):
            count = confusion[row, column]
            text = f"{count:,}" + (f" ({share:.0%})" if count and len(classes) <= 6 else "")
            ink = "white" if share > 0.55 else "black"
            axes.text(column, row, text, ha="center", va="center", color=ink, in_layout=False)
