"""From summed counts to the figures in `metrics.json`, each computed once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.calibration import ece_of, ece_sweep_of
from fedretina.metrics.discrimination import auc_of
from fedretina.metrics.histogram import ratio, single
from fedretina.metrics.summary import Summary, Tally

Json = dict[str, Any]
# A value per replicate, for the whole model or for each class by name.
Measures = Mapping[str, Array | Mapping[str, Array]]
# The fewest images for an interval: of a class that a figure rests on, and of all classes together.
FEWEST_OF_A_CLASS, FEWEST_IN_ALL = 10, 20
TOO_FEW = "too few cases"


def figures(summary: Summary, classes: Sequence[str]) -> Json:
    """Every metric, or None if undefined, with its 95% interval, or None for too few cases."""
    intervals = _each(interval, measure(summary.replicates, classes))
    return {
        **point_figures(summary.observed, classes),
        "confusion": summary.observed.confusion[0].tolist(),
        "intervals": supported(intervals, case_counts(summary), classes),
    }


def with_refusals(everything: Summary, gradable: Summary, classes: Sequence[str]) -> Json:
    """How many of the images `predict` would refuse, and the figures on the rest."""
    refused = everything.observed.confusion.sum() - gradable.observed.confusion.sum()
    return {"ungradable": int(refused), "gradable": figures(gradable, classes)}


def point_figures(tally: Tally, classes: Sequence[str]) -> Json:
    return {"n": int(tally.confusion[0].sum()), **_each(single, measure(tally, classes))}


def measure(tally: Tally, classes: Sequence[str]) -> Measures:
    hits = tally.confusion.diagonal(axis1=1, axis2=2)
    actual, predicted = tally.class_counts, tally.confusion.sum(axis=1)
    total = actual.sum(axis=1)
    others = total[:, None] - actual
    sensitivity = ratio(hits, actual)
    specificity = ratio(others - (predicted - hits), others)
    binary = len(classes) == 2

    def by_class(values: Array) -> Array | Mapping[str, Array]:
        return values[:, 1] if binary else dict(zip(classes, values.T, strict=True))

    return {
        "accuracy": ratio(hits.sum(axis=1), total),
        "balanced_accuracy": balanced_accuracy(tally),
        "auc": tally_auc(tally),
        "ece": ece_of(tally.confidence),
        "ece_sweep": ece_sweep_of(tally.confidence),
        # With two classes the convention counts the positive class's error alone.
        "brier": ratio(tally.squared_error / (2 if binary else 1), total),
        "loss": ratio(tally.class_losses.sum(axis=1), total),
        "sensitivity": by_class(sensitivity),
        "specificity": by_class(specificity),
    }


def balanced_accuracy(tally: Tally) -> Array:
    """The mean sensitivity of the classes that occur."""
    return _mean_of_defined(ratio(tally.confusion.diagonal(axis1=1, axis2=2), tally.class_counts))


def tally_auc(tally: Tally) -> Array:
    """The positive class's AUC or, with more classes, the mean over those that occur."""
    curves = tally.by_class[1:] if len(tally.by_class) == 2 else tally.by_class
    return _mean_of_defined(np.stack([auc_of(curve) for curve in curves], axis=1))


def interval(replicates: Array) -> list[float] | None:
    """The middle 95% of the replicates in which the metric is defined."""
    defined = replicates[~np.isnan(replicates)]
    if not len(defined):
        return None
    return [float(bound) for bound in np.percentile(defined, (2.5, 97.5))]


def case_counts(summary: Summary) -> Array:
    """Images by class: a row for those observed, and then a row for each replicate."""
    return np.vstack([summary.observed.class_counts, summary.replicates.class_counts])


def enough(counts: Array, fewest: int = FEWEST_OF_A_CLASS) -> Array:
    """Sites send no patient counts. But only a handful of patients can vanish from a replicate."""
    return np.asarray((counts[0] >= fewest) & counts.all(axis=0))


def supported(intervals: Json, counts: Array, classes: Sequence[str]) -> Json:
    """The intervals, with None for each that rests on too few cases, given `case_counts`.

    So no interval is left in which a replicate lacked a class, and measured something else.
    """
    total = counts.sum(axis=1, keepdims=True)
    own, rest = enough(counts), enough(total - counts)
    occurs = counts[0] > 0
    every_class = occurs.sum() > 1 and own[occurs].all()
    overall, binary = enough(total, FEWEST_IN_ALL)[0], len(classes) == 2
    needs = {
        "sensitivity": own,
        "specificity": rest,
        "balanced_accuracy": every_class,
        "auc": every_class,
        # It decides whether joining paid, and without the disease a head that finds none wins.
        "accuracy_gain": every_class if binary else overall,
    }

    def kept(name: str, bounds: Any) -> Any:
        met = needs.get(name, needs.get(name.removesuffix("_drop").removesuffix("_gain"), overall))
        if isinstance(bounds, Mapping):
            return {c: bounds[c] if ok else None for c, ok in zip(classes, met, strict=True)}
        # Of two classes, sensitivity and specificity are the second's.
        return bounds if np.ravel(met)[-1] else None

    return {name: kept(name, bounds) for name, bounds in intervals.items()}


def never_predicted(tally: Tally, classes: Sequence[str]) -> list[str]:
    predicted = tally.confusion[0].sum(axis=0)
    if not predicted.any():
        return []
    return [name for name, count in zip(classes, predicted, strict=True) if count == 0]


def _mean_of_defined(values: Array) -> Array:
    return ratio(np.nansum(values, axis=1), (~np.isnan(values)).sum(axis=1))


def _each(reduce: Callable[[Array], object], measures: Measures) -> Json:
    return {
        name: _each(reduce, values) if isinstance(values, Mapping) else reduce(values)
        for name, values in measures.items()
    }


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
    result["intervals"] |= supported(_each(interval, paired), case_counts(subject), classes)
    return result
