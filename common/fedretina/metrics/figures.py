"""From summed counts to the figures in `metrics.json`, each computed once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.calibration import calibration_errors, ece_of, ece_sweep_of
from fedretina.metrics.decision import REFERRAL_CLASSES, derives_referral, referral_confusion
from fedretina.metrics.discrimination import auc_of
from fedretina.metrics.histogram import ratio, single
from fedretina.metrics.intervals import Bounded, area, difference, mean_error, mean_of
from fedretina.metrics.rates import class_rates, kappa, kappa_of, overall_rates, predictive_values
from fedretina.metrics.recalibration import calibration_line
from fedretina.metrics.summary import Summary, Tally
from fedretina.settings.tasks import are_ordered

Json = dict[str, Any]
# A value per row of a tally, for the whole model or for each class by name.
Measures = Mapping[str, Array | Mapping[str, Array]]
Estimates = dict[str, Bounded | dict[str, Bounded]]
# The fewest images for an interval: of a class that a figure rests on, and of all classes together.
FEWEST_OF_A_CLASS, FEWEST_IN_ALL = 10, 20
TOO_FEW = "too few cases"
# What a confident mistake adds to the Brier score and to the loss.
_SQUARED_MISTAKE, _LOG_MISTAKE = 0.6, 2.5
_NEEDING_EVERY_CLASS = (
    *("balanced_accuracy", "auc", "ppv", "npv", "referrals_per_1000"),
    *("calibration_slope", "calibration_intercept"),
)


def figures(summary: Summary, classes: Sequence[str], prevalence: float | None = None) -> Json:
    """Every metric, or None if undefined, with its 95% interval, or None for too few cases."""
    found = estimates(summary, classes, prevalence)
    return _written(found, summary.confusion, classes, prevalence)


def confusion_figures(confusion: Array, classes: Sequence[str], prevalence: float | None) -> Json:
    """Those that need no scores. The first row is observed, and the rest are replicates."""
    return _written(_rates(confusion, classes, prevalence), confusion, classes, prevalence)


def with_refusals(
    everything: Summary, gradable: Summary, classes: Sequence[str], prevalence: float | None = None
) -> Json:
    """How many of the images `predict` would refuse, and the figures on the rest."""
    refused = everything.observed.confusion.sum() - gradable.observed.confusion.sum()
    return {"ungradable": int(refused), "gradable": figures(gradable, classes, prevalence)}


def estimates(
    summary: Summary, classes: Sequence[str], prevalence: float | None = None
) -> Estimates:
    observed, replicates = summary.observed, summary.replicates
    counts, binary = case_counts(summary), len(classes) == 2
    total = counts.sum(axis=1)
    areas = [
        area(
            np.r_[auc_of(observed.by_class[k]), auc_of(replicates.by_class[k])],
            counts[:, k],
            total - counts[:, k],
        )
        for k in range(int(binary), len(classes))
    ]
    # With two classes the convention counts the positive class's error alone.
    worst = 1 if binary else 2
    squares = np.r_[observed.squared_error, replicates.squared_error] * worst / 2
    losses = np.vstack([observed.class_losses, replicates.class_losses]).sum(axis=1)
    return {
        **_rates(summary.confusion, classes, prevalence),
        "auc": mean_of(areas),
        **calibration_errors(observed.confidence, replicates.confidence),
        "brier": mean_error(squares, total, mistake=_SQUARED_MISTAKE * worst, most=worst),
        "loss": mean_error(losses, total, mistake=_LOG_MISTAKE),
        **(calibration_line(observed.confidence, replicates.confidence) if binary else {}),
    }


def _rates(confusion: Array, classes: Sequence[str], prevalence: float | None) -> Estimates:
    sensitivity, specificity = class_rates(confusion)
    overall = overall_rates(confusion, sensitivity)
    if len(classes) == 2:
        own = {"sensitivity": sensitivity[1], "specificity": specificity[1]}
        return {**overall, **own, **predictive_values(confusion, prevalence)}
    return {
        **overall,
        "sensitivity": dict(zip(classes, sensitivity, strict=True)),
        "specificity": dict(zip(classes, specificity, strict=True)),
        **({"kappa": kappa(confusion)} if are_ordered(classes) else {}),
    }


def _written(
    found: Estimates, confusion: Array, classes: Sequence[str], prevalence: float | None
) -> Json:
    observed, counts = confusion[0], confusion.sum(axis=2)
    result = {"n": int(observed.sum()), **with_intervals(found, counts, classes)}
    if len(classes) == 2:
        result |= {
            "prevalence": prevalence or single(ratio(counts[:, 1], counts.sum(axis=1))),
            "missed": int(observed[1, 0]),
            "false_alarms": int(observed[0, 1]),
        }
    elif derives_referral(classes):
        sides = referral_confusion(confusion, classes)
        result["referral"] = confusion_figures(sides, REFERRAL_CLASSES, prevalence)
    return result | {"confusion": observed.tolist()}


def with_intervals(found: Estimates, counts: Array, classes: Sequence[str]) -> Json:
    """The values, and under `intervals` those that the `case_counts` support."""
    intervals = supported(_each(lambda each: each.bounds, found), counts, classes)
    return {**_each(lambda each: each.figure, found), "intervals": intervals}


def point_figures(tally: Tally, classes: Sequence[str]) -> Json:
    return {"n": int(tally.confusion[0].sum()), **_each(single, measure(tally, classes))}


def referral_rates(tally: Tally, classes: Sequence[str]) -> Json:
    """The main `point_figures` of whether an image needs referral."""
    sides = referral_confusion(tally.confusion, classes)
    hits, actual = sides.diagonal(axis1=1, axis2=2), sides.sum(axis=2)
    rates = {
        "accuracy": ratio(hits.sum(axis=1), actual.sum(axis=1)),
        "sensitivity": ratio(hits, actual)[:, 1],
        "specificity": ratio(hits, actual)[:, 0],
    }
    return {"n": int(actual.sum()), **_each(single, rates)}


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
        **({"kappa": kappa_of(tally.confusion)} if are_ordered(classes) else {}),
    }


def balanced_accuracy(tally: Tally) -> Array:
    """The mean sensitivity of the classes that occur."""
    return _mean_of_defined(ratio(tally.confusion.diagonal(axis1=1, axis2=2), tally.class_counts))


def tally_auc(tally: Tally) -> Array:
    """The positive class's AUC or, with more classes, the mean over those that occur."""
    curves = tally.by_class[1:] if len(tally.by_class) == 2 else tally.by_class
    return _mean_of_defined(np.stack([auc_of(curve) for curve in curves], axis=1))


def case_counts(summary: Summary) -> Array:
    """Images by class: a row for those observed, and then a row for each replicate."""
    return np.asarray(summary.confusion.sum(axis=2))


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
        "missed_per_1000": own,
        **dict.fromkeys(_NEEDING_EVERY_CLASS, every_class),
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


def _each(reduce: Callable[[Any], object], measures: Mapping[str, Any]) -> Json:
    return {
        name: _each(reduce, values) if isinstance(values, Mapping) else reduce(values)
        for name, values in measures.items()
    }


def differences(
    first: Summary, second: Summary, classes: Sequence[str], prevalence: float | None = None
) -> Json:
    """first − second on the same patients, for each figure."""
    mine, theirs = (estimates(each, classes, prevalence) for each in (first, second))

    def between(one: Any, other: Any) -> Any:
        if isinstance(one, Bounded):
            return difference(one, other)
        return {name: between(one[name], other[name]) for name in one}

    return with_intervals(between(mine, theirs), case_counts(first), classes)


def under_shift(
    clean: Summary, shifted: Summary, classes: Sequence[str], prevalence: float | None = None
) -> Json:
    """The shifted figures, with drops (clean − shifted) and `ece_change` (shifted − clean)."""
    # Where disease is rare, accuracy can rise while sensitivity collapses.
    rates = ["sensitivity", "specificity"] if len(classes) == 2 else []
    dropping = ["auc", "accuracy", "balanced_accuracy", *rates]
    changes = {f"{name}_drop": (name, -1) for name in dropping} | {"ece_change": ("ece_sweep", 1)}
    return _with_changes(shifted, clean, changes, classes, prevalence)


def without_joining(
    shared: Summary, alone: Summary, classes: Sequence[str], prevalence: float | None = None
) -> Json:
    """An own-data-only head's figures, and what the shared model gains over it."""
    changes = {f"{name}_gain": (name, -1) for name in ("accuracy", "balanced_accuracy", "auc")}
    return _with_changes(alone, shared, changes, classes, prevalence)


def _with_changes(
    subject: Summary,
    other: Summary,
    changes: Mapping[str, tuple[str, int]],
    classes: Sequence[str],
    prevalence: float | None,
) -> Json:
    mine = estimates(subject, classes, prevalence)
    theirs = mine if other is subject else estimates(other, classes, prevalence)
    found = mine | _changes(mine, theirs, changes)
    return _written(found, subject.confusion, classes, prevalence)


def _changes(mine: Json, theirs: Json, changes: Mapping[str, tuple[str, int]]) -> Estimates:
    """The clean images differ from themselves by nothing, and that is certain."""
    return {
        key: difference(mine[name], theirs[name]).scaled(0 if mine is theirs else sign)
        for key, (name, sign) in changes.items()
    }


def term_for(figure: str) -> str:
    """A figure's field, as the terminal and a paper's table print it."""
    unlike_their_fields = {"auc": "AUC", "ece_sweep": "ECE sweep", "brier": "Brier score"}
    return unlike_their_fields.get(figure, figure.replace("_", " "))
