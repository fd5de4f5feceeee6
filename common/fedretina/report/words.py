"""The names that a reader sees."""

import re
import unicodedata
from collections.abc import Sequence

FIGURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auc": "AUC",
    "ece_sweep": "Calibration error",
    "kappa": "Quadratic kappa",
    "ppv": "PPV",
    "npv": "NPV",
    "referrals_per_1000": "Referrals per 1,000",
    "missed_per_1000": "Missed cases per 1,000",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "brier": "Brier score",
}
MODALITIES = {"oct": "OCT scans", "fundus": "Fundus photographs"}
SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}
INTERVALS = "Small figures are 95% intervals."
_SHIFTS = {
    "clean": "unaltered",
    "light": "uneven light",
    "artifact": "lens artifacts",
    "weak-signal": "weak signal",
    "vessel-shadow": "vessel shadows",
}

# From a path's start to its last folder. A name may hold spaces, but not before a slash.
_FOLDERS = re.compile(
    r"""(?<![^\s('"])(?:~|\.\.?)?/(?!\s)(?:(?:(?![\s('"](?:~|\.\.?)?/)[^/])+/)+"""
)


def within_a_sentence(text: str) -> str:
    return text if text[:2].isupper() else text[:1].lower() + text[1:]


def spoken(key: str) -> str:
    return within_a_sentence(FIGURES[key])


def change_in(key: str) -> str:
    in_points = key not in ("auc", "ece_sweep")
    return f"Change in {spoken(key)}{', points' * in_points}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def without_paths(text: str) -> str:
    """Each path keeps its file's name and folder. The rest describes the machine."""
    return _FOLDERS.sub(lambda found: f"…/{found[0].split('/')[-2]}/", text)


def shift_name(shift: str) -> str:
    return _SHIFTS.get(shift, shift)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Sequence[str], joint: str = "and") -> str:
    return f" {joint} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def printable(text: str) -> str:
    """Spells out control characters and stray bytes, which HTML and SVG cannot hold."""
    unfit = {c for c in set(text) if unicodedata.category(c) in ("Cc", "Cs", "Cn") and c != "\n"}
    return text.translate({ord(c): ascii(c)[1:-1] for c in unfit})
