"""How good the model's answers are: its mistakes, and its ROC and reliability diagrams."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.figures import Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Plot, Section, Table
from fedretina.report.estimates import Estimate, estimate
from fedretina.report.result import Result
from fedretina.report.words import FIGURES, shift_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_NUMBERED = 12
_RATES = ("sensitivity", "specificity")
_DIAGRAMS = "ROC and reliability"
_FEWEST_JOINED = 10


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
        f"Confusion matrix of the {'unaltered ' * bool(result.shifts)}test images. Each row is a "
        "labelled class, and shows what the model called its images. The diagonal is correct."
    )
    rows = [[name, *calls] for name, calls in zip(classes, confusion, strict=True)]
    height = min(1.0 + 0.42 * len(classes) + 1.3 * _crowded(classes), 8)
    blocks: list[Block] = [
        Plot("confusion", caption, height, partial(_draw_confusion, np.array(confusion), classes)),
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


def _draw_confusion(confusion: Array, classes: Sequence[str], figure: "Figure") -> None:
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


def diagrams(result: Result) -> Section:
    if "curves" not in result.test:
        return Section(_DIAGRAMS, [])
    views = {"clean": result.test} | result.shifts
    reliability = {shift_name(name): view["curves"]["reliability"] for name, view in views.items()}
    if result.binary:
        positive = result.classes[1]
        roc = {shift_name(name): view["curves"]["roc"][positive] for name, view in views.items()}
        marks = [(view["specificity"], view["sensitivity"]) for view in views.values()]
        about_roc = "The dot is the threshold in use."
        about_dots = f"by their probability of being {positive}"
    else:
        roc = result.test["curves"]["roc"]
        marks = [(result.test["specificity"][c], result.test["sensitivity"][c]) for c in roc]
        about_roc = "Each class is set against all others; the dot is where the model operates."
        about_dots = "by the model's confidence in its answer"
    caption = (
        "Left: the trade between finding cases and raising false alarms; the nearer the top left "
        f"corner, the better. {about_roc} Right: images are grouped {about_dots}; on the diagonal, "
        "a stated 80% comes true 80% of the time. Larger dots hold more images; hollow ones "
        f"hold fewer than {_FEWEST_JOINED}, and say little."
    )
    plot = Plot(
        "roc-and-reliability", caption, 3.4, partial(_draw_diagrams, roc, marks, reliability)
    )
    return Section(_DIAGRAMS, [plot, *_tables(views)])


def _tables(views: Mapping[str, Json]) -> list[Block]:
    roc: list[list[Cell]] = [
        [shift, name, *map(Estimate, point)]
        for shift, view in views.items()
        for name, points in view["curves"]["roc"].items()
        if points
        for point in zip(points["false_positive_rate"], points["sensitivity"], strict=True)
    ]
    reliability: list[list[Cell]] = [
        [shift, Estimate(predicted), Estimate(observed), images]
        for shift, view in views.items()
        for points in [view["curves"]["reliability"]]
        for predicted, observed, images in zip(
            points["predicted"], points["observed"], points["n"], strict=True
        )
    ]
    return [
        Table("roc", "", ["Shift", "Class", "False positive rate", "Sensitivity"], roc, False),
        Table("reliability", "", ["Shift", "Predicted", "Observed", "Images"], reliability, False),
    ]


def _draw_diagrams(
    roc: Mapping[str, Json | None],
    marks: list[tuple[float, float]],
    reliability: Mapping[str, Json],
    figure: "Figure",
) -> None:
    left, right = charts.panels(figure, 2)
    _frame(left, "ROC curve", "False alarms (100% − specificity)", "Sensitivity")
    lines = {}
    for number, (name, points) in enumerate(roc.items()):
        if points:
            curve = points["false_positive_rate"], points["sensitivity"]
            (lines[name],) = left.plot(*curve, **charts.line(number))
            left.plot(1 - marks[number][0], marks[number][1], "o", color=charts.colour(number))
    if not lines:
        left.text(0.5, 0.75, "Needs test images of two classes", ha="center")
    elif len(roc) > 1:
        left.legend(lines.values(), list(map(charts.label, lines)), loc="lower right")

    _frame(right, "Reliability", "Probability stated by the model", "How often it was true")
    handles = []
    for number, points in enumerate(reliability.values()):
        x, y, images = (np.array(points[key]) for key in ("predicted", "observed", "n"))
        firm, colour = images >= _FEWEST_JOINED, charts.colour(number)
        handles += right.plot(x[firm], y[firm], linewidth=1, **charts.line(number))
        fills = [colour if solid else "white" for solid in firm]
        areas = 10 + 130 * images / images.sum()
        right.scatter(x, y, areas, fills, edgecolors=colour, clip_on=False, zorder=3)
    if len(reliability) > 1:
        names = list(map(charts.label, reliability))
        right.legend(handles, names, loc="best", frameon=True, edgecolor="none")


def _frame(axes: "Axes", title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color="#b8c0c8", linewidth=0.8)
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid()
    charts.in_per_cent(axes.xaxis)
    charts.in_per_cent(axes.yaxis)
