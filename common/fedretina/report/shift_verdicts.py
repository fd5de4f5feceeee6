"""What the shifts did, in plain words."""

from fedretina.metrics.figures import TOO_FEW, Json
from fedretina.report.estimates import estimate
from fedretina.report.result import Result
from fedretina.report.words import listed, shift_name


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
