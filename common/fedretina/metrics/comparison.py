"""Two sets of scores for the same patients, compared with paired intervals."""

from collections.abc import Mapping, Sequence

from fedretina.metrics.figures import Json, figures, interval, measure
from fedretina.metrics.histogram import single
from fedretina.metrics.summary import Summary, Tally
from fedretina.records import Array


def under_shift(clean: Summary, shifted: Summary, classes: Sequence[str]) -> Json:
    """The shifted figures, with drops (clean − shifted) and `ece_change` (shifted − clean)."""
    # Where disease is rare, accuracy can rise while sensitivity collapses.
    rates = ["sensitivity", "specificity"] if len(classes) == 2 else []
    dropping = ["auc", "accuracy", "balanced_accuracy", *rates]
    changes = {f"{name}_drop": (name, -1) for name in dropping} | {"ece_change": ("ece_sweep", 1)}
    return _with_changes(shifted, clean, changes, classes)


def without_joining(shared: Summary, alone: Summary, classes: Sequence[str]) -> Json:
    """An own-data-only head's figures, and what the shared model gains over it."""
    changes = {f"{name}_gain": (name, -1) for name in ("accuracy", "balanced_accuracy", "auc")}
    return _with_changes(alone, shared, changes, classes)


def _with_changes(
    subject: Summary, other: Summary, changes: Mapping[str, tuple[str, int]], classes: Sequence[str]
) -> Json:
    def differences(mine: Tally, theirs: Tally) -> dict[str, Array]:
        a: Json = dict(measure(mine, classes))
        b: Json = dict(measure(theirs, classes))
        return {key: sign * (a[name] - b[name]) + 0.0 for key, (name, sign) in changes.items()}

    result = figures(subject, classes)
    result |= {k: single(v) for k, v in differences(subject.observed, other.observed).items()}
    paired = differences(subject.replicates, other.replicates)
    result["intervals"] |= {key: interval(values) for key, values in paired.items()}
    return result
