"""What each shift costs and at which severity: in plain words, in a plot and in tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fedretina.metrics.figures import TOO_FEW, Json
from fedretina.report import charts
from fedretina.report.blocks import Block, Cell, Panel, Plot, Section, Table
from fedretina.report.estimates import Estimate, change, estimate
from fedretina.report.result import Result
from fedretina.report.words import FIGURES, INTERVALS, change_in, listed, shift_name, spoken

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLE = "Change by fault and severity"
# For each shift, its figures at each severity.
Ladders = Mapping[str, Sequence[Json]]
Steps = Sequence[tuple[str, Json]]


def shift_verdicts(result: Result) -> list[str]:
    """Which shifts did clear harm and how much at worst; then each at its headline severity."""
    changes = [
        (name, step, key, change(step, key))
        for name, steps in result.severities.items()
        for step in steps
        for key in (*result.rates, "auc")
    ]
    harms = [(name, step, key) for name, step, key, moved in changes if moved.direction < 0]
    unjudged = list(dict.fromkeys(spoken(key) for _, _, key, moved in changes if not moved.bounds))
    doubts = [f"There are {TOO_FEW} to tell what the faults do to {listed(unjudged)}."]
    effects = [_effect(result, name, shift) for name, shift in result.shifts.items()]
    if harms:
        names = listed(list(dict.fromkeys(shift_name(name) for name, _, _ in harms)))
        name, step, key = max(harms, key=lambda harm: harm[1][f"{harm[2]}_drop"])
        headline = (
            f"The model does measurably worse on images with {names}. At worst, with "
            f"{shift_name(name)} of severity {step['severity']}, {spoken(key)} fell from "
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
        f"{spoken(key)} went from {estimate(result.test, key).text} to {estimate(shift, key).text}"
        for key in result.rates
        if shift[key] is not None
    ]
    sentences = [
        f"With {shift_name(name)} of severity {shift['severity']} out of 5, {listed(moves)}."
    ]
    if result.referring.classes:
        missed, alarms = map(_moved, *map(result.referring.errors, (result.test, shift)))
        sentences.append(f"Missed cases {missed}, and false alarms {alarms}.")
    key = "accuracy" if shift["auc"] is None else "auc"
    return " ".join([*sentences, f"The change in {spoken(key)} was {change(shift, key)}."])


def _moved(before: int, after: int) -> str:
    if before == after:
        return f"stayed at {before:,}"
    return f"{'rose' if after > before else 'fell'} from {before:,} to {after:,}"


def by_shift(result: Result) -> Section:
    if not result.shifts:
        return Section(_TITLE, [])
    ladders, keys = result.severities, (*result.rates, "auc", "ece_sweep")
    shifted = [(shift_name(name), step) for name, ladder in ladders.items() for step in ladder]
    every = [(shift_name("clean"), result.test), *shifted]
    blocks: list[Block] = [
        "Each test image was scored as it is, and again with each simulated fault (a “shift”), "
        "which runs from severity 1, slight, to 5, severe. Simulated faults stand in for a poor "
        "camera; they do not replace a test on its real images.",
        *_errors(result, every),
        _plot(ladders, keys),
        *_tables(
            "changes",
            "Changes from unaltered images, on the same patients. Below zero is worse, except for "
            "the calibration error. AUC can hold while the rest fall: the model still ranks the "
            "images well, but its scores have moved, and its threshold no longer fits. "
            + INTERVALS,
            list(map(change_in, keys)),
            [(name, step, [change(step, key) for key in keys]) for name, step in shifted],
        ),
        *_tables(
            "shifts",
            f"Results under each fault. {INTERVALS}",
            [FIGURES[key] for key in result.main_figures],
            [(name, s, [estimate(s, key) for key in result.main_figures]) for name, s in every],
        ),
        _drops(result, shifted),
    ]
    return Section(_TITLE, blocks)


def _tables(
    name: str, caption: str, header: Sequence[str], rows: Sequence[tuple[str, Json, Sequence[Cell]]]
) -> list[Table]:
    """The file has a column for the severity, which the page puts beside the fault's name."""
    saved = [[fault, step["severity"] or None, *cells] for fault, step, cells in rows]
    shown = [[_title(fault, step), *cells] for fault, step, cells in rows]
    return [
        Table(name, caption, ["Fault", *header], shown, saved=False),
        Table(name, "", ["Fault", "Severity", *header], saved, shown=False),
    ]


def _title(fault: str, step: Json) -> str:
    return f"{fault}, severity\xa0{step['severity']}" if step["severity"] else fault


def _errors(result: Result, steps: Steps) -> list[Table]:
    if not result.referring.classes:
        return []
    clean = result.referring.errors(result.test)
    shown: list[list[Cell]] = []
    saved: list[list[Cell]] = []
    for name, step in steps:
        counts = result.referring.errors(step)
        moves = [after - before for before, after in zip(clean, counts, strict=True)]
        saved.append([name, step["severity"] or None, *counts, *moves])
        signed = [f" ({Estimate(move, unit='count', signed=True)})" * bool(move) for move in moves]
        shown.append([_title(name, step), *map("{:,}{}".format, counts, signed)])
    labelled = zip(result.classes, map(sum, result.test["confusion"]), strict=True)
    ill = sum(count for name, count in labelled if name in result.referring.classes)
    caption = (
        f"Missed cases are among the {ill:,} images that need referral, and false alarms among the "
        f"other {result.test['n'] - ill:,}. In brackets is the change from the unaltered images."
    )
    header = ["Missed cases", "False alarms"]
    changes = [f"Change in {title.lower()}" for title in header]
    return [
        Table("errors", caption, ["Fault", *header], shown, saved=False),
        Table("errors", "", ["Fault", "Severity", *header, *changes], saved, shown=False),
    ]


def _drops(result: Result, shifted: Steps) -> Table:
    """The changes with the signs of `metrics.json`, as the first release saved them."""
    titles = {f"{key}_drop": f"{FIGURES[key]} drop, points" for key in result.rates}
    titles |= {"auc_drop": "AUC drop", "ece_change": "Rise in calibration error"}
    rows = [[n, step["severity"], *(estimate(step, key) for key in titles)] for n, step in shifted]
    return Table("drops", "", ["Fault", "Severity", *titles.values()], rows, shown=False)


def _plot(ladders: Ladders, keys: Sequence[str]) -> Plot:
    if several := any(len(ladder) > 1 for ladder in ladders.values()):
        panels = [_by_severity(ladders, key) for key in keys]
    else:
        names, steps = list(map(shift_name, ladders)), [step for (step,) in ladders.values()]
        panels = [
            charts.forest(change_in(k), names, {"": [change(s, k) for s in steps]}) for k in keys
        ]
    caption = (
        f"What each fault changes, with 95% intervals. {'Below' if several else 'Left of'} the "
        "line is worse than unaltered images, except for the calibration error. An interval that "
        "crosses the line leaves the matter open."
    )
    return Plot("shifts", caption, panels)


def _by_severity(ladders: Ladders, key: str) -> Panel:
    severities = sorted({step["severity"] for ladder in ladders.values() for step in ladder})
    # Mark 0 is the clean images'.
    marks = [(shift_name(name), charts.line(number)) for number, name in enumerate(ladders, 1)]

    def draw(axes: "Axes") -> None:
        axes.axhline(0, color="black", linewidth=0.8)
        for number, (ladder, (_, mark)) in enumerate(zip(ladders.values(), marks, strict=True)):
            places = [step["severity"] + (number - (len(ladders) - 1) / 2) * 0.2 for step in ladder]
            changes = [change(step, key) for step in ladder]
            values, low, high = charts.columns_of(changes)
            axes.vlines(places, low, high, color=mark.colour, linewidth=1)
            axes.plot(places, values, linewidth=1.2, **charts.as_line(mark))
        axes.set(xlabel="Severity", xticks=severities)
        axes.set_xlim(severities[0] - 0.6, severities[-1] + 0.6)
        charts.graduate(axes.yaxis, changes[0].unit, signed=True)
        axes.grid(axis="y")

    return Panel(change_in(key), 120, draw, marks)
