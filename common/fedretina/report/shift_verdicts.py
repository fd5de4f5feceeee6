"""What the shifts did, in plain words."""

from fedretina.metrics.figures import Json
from fedretina.report.estimates import estimate
from fedretina.report.result import Result
from fedretina.report.words import listed, shift_name


def shift_verdicts(result: Result) -> list[str]:
    """Which shifts did clear harm and how much at worst; then each at its headline severity."""
    harms = [
        (name, step) for name, steps in result.severities.items() for step in steps if _harms(step)
    ]
    if harms:
        names = listed(list(dict.fromkeys(shift_name(name) for name, _ in harms)))
        name, worst = max(harms, key=lambda harm: harm[1]["accuracy_drop"])
        headline = (
            f"The model does measurably worse on images with {names}. At worst, with "
            f"{shift_name(name)} of severity {worst['severity']}, {_worst_rate(result, worst)}."
        )
    else:
        headline = (
            "No simulated fault did measurable harm. A loss as large as the intervals below allow "
            "is still possible."
        )
    return [headline, *(_effect(result, name, shift) for name, shift in result.shifts.items())]


def _harms(shift: Json) -> bool:
    return any(estimate(shift, key).direction > 0 for key in ("auc_drop", "accuracy_drop"))


def _rates(result: Result) -> list[str]:
    keys = ("sensitivity", "specificity") if result.binary else ("accuracy",)
    return [key for key in keys if result.test[key] is not None]


def _worst_rate(result: Result, shift: Json) -> str:
    key = max(_rates(result), key=lambda key: result.test[key] - shift[key])
    key = key if shift[key] < result.test[key] else "auc"
    name = "AUC" if key == "auc" else key
    return f"{name} fell from {estimate(result.test, key).text} to {estimate(shift, key)}"


def _effect(result: Result, name: str, shift: Json) -> str:
    moves = [
        f"{key} went from {estimate(result.test, key).text} to {estimate(shift, key).text}"
        for key in _rates(result)
    ]
    what, key = ("accuracy", "accuracy_drop") if shift["auc"] is None else ("AUC", "auc_drop")
    return (
        f"With {shift_name(name)} of severity {shift['severity']} out of 5, {listed(moves)}; the "
        f"drop in {what} was {estimate(shift, key)}."
    )
