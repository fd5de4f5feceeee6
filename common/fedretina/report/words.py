"""The names that a reader sees."""

import unicodedata
from collections.abc import Sequence

FIGURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auc": "AUC",
    "ece_sweep": "Calibration error",
    "auc_drop": "AUC drop",
    "accuracy_drop": "Accuracy drop, points",
    "balanced_accuracy_drop": "Balanced accuracy drop, points",
    "sensitivity_drop": "Sensitivity drop, points",
    "specificity_drop": "Specificity drop, points",
    "ece_change": "Rise in calibration error",
}
_SHIFTS = {
    "clean": "unaltered",
    "light": "uneven light",
    "artifact": "lens artifacts",
    "weak-signal": "weak signal",
    "vessel-shadow": "vessel shadows",
}


def shift_name(shift: str) -> str:
    return _SHIFTS.get(shift, shift)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def printable(text: str) -> str:
    """Spells out control characters and stray bytes, which HTML and SVG cannot hold."""
    unfit = {c for c in set(text) if unicodedata.category(c) in ("Cc", "Cs", "Cn") and c != "\n"}
    return text.translate({ord(c): ascii(c)[1:-1] for c in unfit})
