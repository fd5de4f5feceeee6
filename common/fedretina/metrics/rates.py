"""The figures that a confusion matrix gives. Its first row is observed, and the rest replicates."""

from dataclasses import replace

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.histogram import ratio
from fedretina.metrics.intervals import Bounded, mean_error, mean_of, proportion, share, summed

# The squared error of a plain mistake in grading.
_TWO_GRADES = 4


def class_rates(confusion: Array) -> tuple[list[Bounded], list[Bounded]]:
    """Each class's sensitivity, and each class's specificity."""
    hits, actual = confusion.diagonal(axis1=1, axis2=2), confusion.sum(axis=2)
    others = actual.sum(axis=1, keepdims=True) - actual
    cleared = others - (confusion.sum(axis=1) - hits)
    return list(map(proportion, hits.T, actual.T)), list(map(proportion, cleared.T, others.T))


def overall_rates(confusion: Array, sensitivities: list[Bounded]) -> dict[str, Bounded]:
    return {
        "accuracy": proportion(confusion.trace(axis1=1, axis2=2), confusion.sum(axis=(1, 2))),
        "balanced_accuracy": mean_of(sensitivities),
    }


def predictive_values(confusion: Array, prevalence: float | None) -> dict[str, Bounded]:
    """Of two classes, where the second has this prevalence, or else the images' own."""
    cleared, alarms, missed, found = confusion.reshape(-1, 4).T
    if prevalence is None:
        everyone = confusion.sum(axis=(1, 2))
        return {
            "ppv": proportion(found, found + alarms),
            "npv": proportion(cleared, cleared + missed),
            "referrals_per_1000": proportion(found + alarms, everyone).scaled(1000),
            "missed_per_1000": proportion(missed, everyone).scaled(1000),
        }
    ill, well = (
        [proportion(cell, np.add(*cells)).scaled(weight) for cell in cells]
        for cells, weight in (((found, missed), prevalence), ((cleared, alarms), 1 - prevalence))
    )
    return {
        "ppv": share(ill[0], well[1]),
        "npv": share(well[0], ill[1]),
        "referrals_per_1000": summed([ill[0], well[1]]).scaled(1000),
        "missed_per_1000": ill[1].scaled(1000),
    }


def kappa_of(confusion: Array) -> Array:
    """Cohen's kappa with quadratic weights, for each row."""
    return 1 - ratio(*_disagreements(confusion))


def kappa(confusion: Array) -> Bounded:
    """1 − kappa is the mean squared error in grades, in units of that of chance."""
    observed, expected = _disagreements(confusion)
    images = confusion.sum(axis=(1, 2))
    if not expected[0] > 0:
        return Bounded.undefined(len(confusion) - 1)
    unit = images[0] / expected[0]
    left = observed[0] / expected[0]
    # The totals whose mean moves with each replicate as the ratio does.
    totals = unit * (observed - left * expected) + left * images
    error = mean_error(totals, images, mistake=_TWO_GRADES * unit, most=2)
    return replace(error, grain=_TWO_GRADES * unit / 2 / images[0]).scaled(-1, plus=1)


def _disagreements(confusion: Array) -> tuple[Array, Array]:
    grades = np.arange(confusion.shape[1])
    squares = (grades[:, None] - grades) ** 2
    actual, predicted = confusion.sum(axis=2), confusion.sum(axis=1)
    by_chance = np.einsum("ri,ij,rj->r", actual, squares, predicted)
    return (confusion * squares).sum(axis=(1, 2)), by_chance / np.maximum(actual.sum(axis=1), 1)
