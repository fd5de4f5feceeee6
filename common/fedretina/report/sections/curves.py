"""ROC and reliability diagrams, and how well the probabilities are calibrated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fedretina.metrics.figures import Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Mark, Panel, Plot, Section, Table
from fedretina.report.estimates import Estimate, estimate
from fedretina.report.result import Result
from fedretina.report.words import FIGURES, INTERVALS, shift_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A curve's points, and the specificity and sensitivity at which the model operates.
Roc = tuple[Json | None, float | None, float | None]
ABOUT_ROC = (
    "The ROC curve shows the trade between finding cases and raising false alarms; the nearer the "
    "top left corner, the better. The mark is where the model operates."
)
_FEWEST_JOINED = 10
ABOUT_RELIABILITY = (
    "On the diagonal of the reliability diagram, a stated 80% comes true 80% of the time. Larger "
    f"marks hold more images; hollow ones hold fewer than {_FEWEST_JOINED}, and say little."
)
_TITLE = "ROC and calibration"
_SIDE = 180
_MEANINGS = {
    "calibration_slope": "Ideally 1. Below, the probabilities are too extreme; above, too timid.",
    "calibration_intercept": "Ideally 0. Below, they are too high on the whole; above, too low.",
    "ece_sweep": "The mean gap between stated and observed. Ideally 0.",
    "brier": "The mean squared error of the probability. Ideally 0.",
}


def diagrams(result: Result) -> Section:
    test = result.test
    if "curves" not in test:
        return Section(_TITLE, [])
    views = {"clean": test} | result.shifts
    named = {shift_name(name): view for name, view in views.items()}
    if result.binary:
        about = f"Images are grouped by their probability of being {result.classes[1]}."
        blocks = [two_class_diagrams("roc-and-reliability", about, named)]
    else:
        by_class = {
            name: (points, test["specificity"][name], test["sensitivity"][name])
            for name, points in test["curves"]["roc"].items()
        }
        caption = (
            f"{ABOUT_ROC} Each class is set against all others. {ABOUT_RELIABILITY} Images are "
            "grouped by the model's confidence in its answer."
        )
        panels = [_roc(by_class), _reliability(named)]
        blocks = [Plot("roc-and-reliability", caption, panels)]
        if "curves" in result.referral:
            plot = two_class_diagrams("referral", "", {"": result.referral})
            caption = "The same, where the question is only whether an image needs referral."
            blocks.append(replace(plot, caption=caption))
    return Section(_TITLE, [*blocks, *_calibration(result), *points_of("Shift", views)])


def two_class_diagrams(name: str, about: str, views: Mapping[str, Json]) -> Plot:
    curves = {
        title: (
            next(iter(view["curves"]["roc"].values())),
            view["specificity"],
            view["sensitivity"],
        )
        for title, view in views.items()
    }
    caption = f"{ABOUT_ROC} {ABOUT_RELIABILITY} {about}".strip()
    panels = [_roc(curves), _reliability(views)]
    return Plot(name, caption, [replace(p, title=f"{p.title} for referral") for p in panels])


def _calibration(result: Result) -> list[Block]:
    if "calibration_slope" not in result.referral:
        return []
    rows: list[list[Cell]] = [
        [FIGURES[key], estimate(result.referral, key), text] for key, text in _MEANINGS.items()
    ]
    caption = (
        "How far the probability of needing referral can be believed, at these images' own "
        f"prevalence. {INTERVALS}"
    )
    return [Table("calibration", caption, ["Figure", "Value", "Meaning"], rows)]


def points_of(title: str, views: Mapping[str, Json], prefix: str = "") -> list[Block]:
    """The curves as tables. Of more than two classes, the ROC of referral follows the classes'."""
    roc: list[list[Cell]] = [
        [shown, name, *map(Estimate, point)]
        for shown, view in views.items()
        for part in (view, view.get("referral") or {})
        for name, points in part.get("curves", {}).get("roc", {}).items()
        if points
        for point in zip(
            points["false_positive_rate"],
            points["sensitivity"],
            points.get("threshold") or [None] * len(points["sensitivity"]),
            strict=True,
        )
    ]
    reliability: list[list[Cell]] = [
        [shown, Estimate(predicted), Estimate(observed), images]
        for shown, view in views.items()
        for points in [view["curves"]["reliability"]]
        for predicted, observed, images in zip(
            points["predicted"], points["observed"], points["n"], strict=True
        )
    ]
    header = [title, "Class", "False positive rate", "Sensitivity", "Threshold"]
    return [
        Table(f"{prefix}roc", "", header, roc, shown=False, later=1),
        Table(
            f"{prefix}reliability",
            "",
            [title, "Predicted", "Observed", "Images"],
            reliability,
            False,
        ),
    ]


def _roc(curves: Mapping[str, Roc]) -> Panel:
    marks = {
        name: charts.line(n) for n, (name, (points, _, _)) in enumerate(curves.items()) if points
    }

    def draw(axes: "Axes") -> None:
        _frame(axes, "False alarms (100% − specificity)", "Sensitivity")
        for name, (points, specificity, sensitivity) in curves.items():
            if points and specificity is not None and sensitivity is not None:
                style = charts.as_line(marks[name])
                axes.plot(
                    points["false_positive_rate"], points["sensitivity"], markevery=[], **style
                )
                axes.plot(1 - specificity, sensitivity, clip_on=False, zorder=3, **style)
        if not marks:
            axes.text(0.05, 0.9, "Needs images of two classes")

    return Panel("ROC curve", _SIDE, draw, _key(marks, len(curves)))


def _reliability(views: Mapping[str, Json]) -> Panel:
    marks = {name: charts.line(number) for number, name in enumerate(views)}

    def draw(axes: "Axes") -> None:
        _frame(axes, "Probability stated by the model", "How often it was true")
        for name, mark in marks.items():
            points = views[name]["curves"]["reliability"]
            x, y, images = (np.array(points[key]) for key in ("predicted", "observed", "n"))
            firm = images >= _FEWEST_JOINED
            axes.plot(x[firm], y[firm], linewidth=1, markevery=[], **charts.as_line(mark))
            fills = [mark.colour if solid else "white" for solid in firm]
            areas = 12 + 130 * images / images.sum()
            axes.scatter(
                x, y, areas, fills, marker=mark.marker, ec=mark.colour, clip_on=False, zorder=3
            )

    return Panel("Reliability", _SIDE, draw, _key(marks, len(views)))


def _key(marks: Mapping[str, Mark], series: int) -> Sequence[tuple[str, Mark]]:
    return list(marks.items()) if series > 1 else ()


def _frame(axes: "Axes", across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color="#b8c0c8", linewidth=0.8)
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid()
    for axis in (axes.xaxis, axes.yaxis):
        charts.graduate(axis, "share")
        axis.set_ticks([0, 0.25, 0.5, 0.75, 1])
