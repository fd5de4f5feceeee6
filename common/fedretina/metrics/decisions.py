"""How good a yes-or-no probability is, and the decision that is cut from it."""

import numpy as np
from numpy.typing import ArrayLike

from fedretina.metrics.histogram import Histogram, ratio, single
from fedretina.metrics.ranking import youden_threshold


def brier_score(scores: ArrayLike, labels: ArrayLike) -> float | None:
    """The mean squared gap between score and label; None without scores.

    >>> brier_score([0.5, 1.0], [0, 1])
    0.125
    """
    counted = Histogram.of_scores(scores, labels)
    negatives = counted.counts - counted.positives
    gaps = counted.positives @ (1 - counted.bins) ** 2 + negatives @ counted.bins**2
    return single(ratio(gaps, counted.counts.sum(axis=1)))


def best_threshold(scores: ArrayLike, labels: ArrayLike) -> float | None:
    """The cut with the largest sensitivity + specificity. Choose it on validation data.

    >>> best_threshold([0.125, 0.25, 0.75], [0, 0, 1])
    0.5
    """
    return youden_threshold(Histogram.of_scores(scores, labels))


def sensitivity_specificity(
    scores: ArrayLike, labels: ArrayLike, threshold: float
) -> tuple[float | None, float | None]:
    """A score at or above the threshold counts as positive. Each is None without its class.

    >>> sensitivity_specificity([0.1, 0.5, 0.9], [0, 0, 1], 0.5)
    (1.0, 0.5)
    """
    counted = Histogram.of_scores(scores, labels)
    positives, negatives = counted.positives, counted.counts - counted.positives
    called = np.asarray(counted.bins >= threshold)
    return (
        single(ratio(positives @ called, positives.sum(axis=1))),
        single(ratio(negatives @ ~called, negatives.sum(axis=1))),
    )
