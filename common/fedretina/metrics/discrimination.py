"""How well scores put positives above negatives, and the decision that is cut from them."""

import numpy as np
from numpy.typing import ArrayLike

from fedretina.core.records import Array
from fedretina.metrics.histogram import Histogram, ratio, single


def roc_auc(scores: ArrayLike, labels: ArrayLike) -> float | None:
    """The area under the ROC curve, or None unless both labels occur.

    >>> roc_auc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
    0.75
    """
    return single(auc_of(Histogram.of_scores(scores, labels)))


def auc_of(histogram: Histogram) -> Array:
    positives = histogram.positives.astype(np.float64)
    negatives = histogram.counts - positives
    # A pair in one bin is a tie, and counts half.
    beaten = negatives.cumsum(axis=1) - negatives / 2
    return ratio((positives * beaten).sum(axis=1), positives.sum(axis=1) * negatives.sum(axis=1))


def youden_threshold(histogram: Histogram) -> float | None:
    """The cut between two bins with the largest sensitivity + specificity, if both labels occur."""
    counts, positives = histogram.counts[0], histogram.positives[0].astype(np.int64)
    negatives = counts - positives
    if not positives.any() or not negatives.any() or len(counts) < 2:
        return None
    # Youden's index times both class sizes: whole numbers, so that ties are exact.
    gain = negatives.cumsum() * positives.sum() - positives.cumsum() * negatives.sum()
    best = np.flatnonzero(gain[:-1] == gain[:-1].max())
    cut = best[len(best) // 2]
    return float((histogram.score_sums[0] / counts)[cut : cut + 2].mean())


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
