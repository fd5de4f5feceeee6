"""How closely scores match the rates that they claim."""

import numpy as np
from numpy.typing import ArrayLike

from fedretina.core.records import Array
from fedretina.metrics.histogram import Histogram, ratio, single, sum_by

ECE_BINS = 15


def ece(scores: ArrayLike, labels: ArrayLike) -> float | None:
    """Expected calibration error over 15 equally wide bins; None without scores.

    >>> ece([0.25, 0.25, 0.25, 0.25], [0, 0, 1, 1])
    0.25
    """
    return single(ece_of(Histogram.of_scores(scores, labels)))


def ece_sweep(scores: ArrayLike, labels: ArrayLike) -> float | None:
    """The L1 monotonic sweep calibration error of Roelofs et al. (2022); None without scores.

    Equal-mass bins are added until the positive rate first fails to rise. Tied scores stay
    together, in the bin of their first rank, so that row order never matters.

    >>> ece_sweep([0.5, 0.5, 0.5, 0.5], [0, 0, 1, 1])
    0.0
    """
    return single(ece_sweep_of(Histogram.of_scores(scores, labels)))


def ece_of(histogram: Histogram) -> Array:
    return _error(histogram, histogram.equal_width(ECE_BINS), ECE_BINS)


def ece_sweep_of(histogram: Histogram) -> Array:
    counts, positives = histogram.counts.astype(np.int64), histogram.positives
    size = counts.shape[1]
    most = np.maximum(counts.sum(axis=1) - 1, 1)
    # Where single scores already rise, every binning does: skip a sweep of n steps.
    chosen = np.where(_rises(counts, positives), most, 1)
    rows = np.flatnonzero(chosen < most)
    while len(rows):
        index = _equal_mass(counts[rows], chosen[rows] + 1)
        rows = rows[_rises(sum_by(index, counts[rows], size), sum_by(index, positives[rows], size))]
        chosen[rows] += 1
        rows = rows[chosen[rows] < most[rows]]
    return _error(histogram, _equal_mass(counts, chosen), size)


def _equal_mass(counts: Array, bins: Array) -> Array:
    """Each column's equal-mass bin, numbered without gaps."""
    first_rank = counts.cumsum(axis=1) - counts
    total = np.maximum(counts.sum(axis=1, keepdims=True), 1)
    index = first_rank * bins[:, None] // total
    return np.asarray((np.diff(index, axis=1, prepend=0) > 0).cumsum(axis=1))


def _rises(counts: Array, positives: Array) -> Array:
    """Whether the positive rate never falls from one occupied bin to the next."""
    rates = ratio(positives, counts)
    return np.asarray(~(rates < np.fmax.accumulate(rates, axis=1)).any(axis=1))


def _error(histogram: Histogram, index: Array, size: int) -> Array:
    gaps = sum_by(index, histogram.score_sums - histogram.positives, size)
    return ratio(np.abs(gaps).sum(axis=1), histogram.counts.sum(axis=1))


def brier_score(scores: ArrayLike, labels: ArrayLike) -> float | None:
    """The mean squared gap between score and label; None without scores.

    >>> brier_score([0.5, 1.0], [0, 1])
    0.125
    """
    counted = Histogram.of_scores(scores, labels)
    negatives = counted.counts - counted.positives
    gaps = counted.positives @ (1 - counted.bins) ** 2 + negatives @ counted.bins**2
    return single(ratio(gaps, counted.counts.sum(axis=1)))
