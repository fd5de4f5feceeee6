"""What each shift costs and at which severity: in plain words, in a plot and in tables."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fedretina.metrics.figures import TOO_FEW, Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Plot, Section, Table
from fedretina.report.estimates import estimate
from fedretina.report.result import Result
from fedretina.report.words import FIGURES, listed, shift_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLE = "Drop by fault and severity"
# For each shift, its figures at each severity.
Ladders = Mapping[str, Sequence[Json]]


def shift_verdicts(result: Result) -> list[str]:
    """Which shifts did clear harm and how much at worst; then each at its headline severity."""
    drops = [
        (name, step, key, estimate(step, f"{key}_drop"))
        for name, steps in result.severities.items()
        for step in steps
        for key in (*result.rates, "auc")
    ]
    harms = [(name, step, key) for name, step, key, drop in drops if drop.direction > 0]
    unjudged = list(dict.fromkeys(_spoken(key) for _, _, key, drop in drops if not drop.bounds))
    doubts = [f"There are {TOO_FEW} to tell what the faults do to {listed(unjudged)}."]
    effects = [_effect(result, name, shift) for name, shift in result.shifts.items()]
    if harms:
        names = listed(list(dict.fromkeys(shift_name(name) for name, _, _ in harms)))
        name, step, key = max(harms, key=lambda harm: harm[1][f"{harm[2]}_drop"])
        headline = (
            f"The model does measurably worse on images with {names}. At worst, with "
            f"{shift_name(name)} of severity {step['severity']}, {_spoken(key)} fell from "
            f"{estimate(result.test, key).text} to {estimate(step, key)}."
        )
        return [headline, *doubts * bool(unjudged), *effects]
    harmless = [
        "No simulated fault did measurable harm. A loss as large as the intervals below allow "
        "is still possible."
    ]
    return [*(doubts if unjudged else harmless), *effects]


def _effect(result: Result, name: str, shift: Json) -> str:
    moves = [
        f"{_spoken(key)} went from {estimate(result.test, key).text} to {estimate(shift, key).text}"
        for key in result.rates
        if shift[key] is not None
    ]
    key = "accuracy" if shift["auc"] is None else "auc"
    return (
        f"With {shift_name(name)} of severity {shift['severity']} out of 5, {listed(moves)}; the "
        f"drop in {_spoken(key)} was {estimate(shift, f'{key}_drop')}."
    )


def _spoken(key: str) -> str:
    return "AUC" if key == "auc" else key.replace("_", " ")


def by_shift(result: Result) -> Section:
    if not result.shifts:
        return Section(_TITLE, [])
    ladders = result.severities
    changes = [*(f"{key}_drop" for key in (*result.rates, "auc")), "ece_change"]
    shifted = [(shift_name(name), step) for name, ladder in ladders.items() for step in ladder]

    def table(name: str, caption: str, keys: Sequence[str], rows: list[tuple[str, Json]]) -> Table:
        cells: list[list[Cell]] = [
            [title, step["severity"] or None, *(estimate(step, key) for key in keys)]
            for title, step in rows
        ]
        return Table(name, caption, ["Fault", "Severity", *map(FIGURES.__getitem__, keys)], cells)

    blocks: list[Block] = [
        "Each test image was scored as it is, and again with each simulated fault (a “shift”), "
        "which runs from severity 1, slight, to 5, severe. Simulated faults stand in for a poor "
        "camera; they do not replace a test on its real images.",
        _plot(ladders, changes),
        table(
            "shifts",
            "Results under each fault. Small figures are 95% intervals.",
            result.main_figures,
            [(shift_name("clean"), result.test), *shifted],
        ),
        table(
            "drops",
            "The change from unaltered images, on the same patients. Above zero is worse. AUC can "
            "hold while the rest fall: the model still ranks the images well, but its scores have "
            "moved, and its threshold no longer fits.",
            changes,
            shifted,
        ),
    ]
    return Section(_TITLE, blocks)


def _plot(ladders: Ladders, changes: Sequence[str]) -> Plot:
    several = any(len(ladder) > 1 for ladder in ladders.values())
    caption = (
        f"What each fault costs, with 95% intervals. {'Above' if several else 'Right of'} the line "
        "is worse than unaltered images; an interval that crosses it leaves the matter open."
    )
    if several:
        return Plot("shifts", caption, 3.9, partial(_draw_by_severity, ladders, changes))
    height = charts.height_for(2 * len(ladders))
    return Plot("shifts", caption, height, partial(_draw_one_severity, ladders, changes))


def _draw_one_severity(ladders: Ladders, changes: Sequence[str], figure: "Figure") -> None:
    for axes, key in zip(figure.subplots(2, 2, sharey=True).flat, changes, strict=True):
        axes.axvline(0, color=charts.GREY, linewidth=0.8)
        series = [estimate(step, key) for (step,) in ladders.values()]
        charts.intervals(axes, list(map(shift_name, ladders)), [series])
        axes.set_title(FIGURES[key])


def _draw_by_severity(ladders: Ladders, changes: Sequence[str], figure: "Figure") -> None:
    severities = sorted({step["severity"] for ladder in ladders.values() for step in ladder})
    for axes, key in zip(figure.subplots(2, 2, sharex=True).flat, changes, strict=True):
        axes.axhline(0, color=charts.GREY, linewidth=0.8)
        handles = []
        # Colour 0 is the clean images'.
        for number, ladder in enumerate(ladders.values(), start=1):
            aside = (number - (len(ladders) + 1) / 2) * 0.2
            places = [step["severity"] + aside for step in ladder]
            values, low, high = charts.columns_of([estimate(step, key) for step in ladder])
            axes.vlines(places, low, high, color=charts.colour(number), linewidth=1)
            handles += axes.plot(places, values, linewidth=1.2, **charts.dots(number))
        axes.set(title=FIGURES[key], xticks=severities)
        axes.set_xlim(severities[0] - 0.6, severities[-1] + 0.6)
        axes.locator_params(axis="y", nbins=5)
        axes.grid(axis="y")
        if key in changes[:2]:
            charts.in_per_cent(axes.yaxis, sign="")
    figure.supxlabel("Severity", fontsize="medium")
    charts.key_above(figure, handles, list(map(shift_name, ladders)))
