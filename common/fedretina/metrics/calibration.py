"""How closely scores match the rates that they claim."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from fedretina.core.records import Array
from fedretina.metrics.histogram import Histogram, ratio, single, sum_by
from fedretina.metrics.intervals import Bounded

ECE_BINS = 15
_TRUTHS_TRIED = 32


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
    return _error(histogram, _swept(histogram), histogram.counts.shape[1])


def calibration_errors(observed: Histogram, replicates: Histogram) -> dict[str, Bounded]:
    if not observed.counts.any():
        return dict.fromkeys(("ece", "ece_sweep"), Bounded.undefined(len(replicates.counts)))
    return {
        "ece": _bounded_error(observed, replicates, observed.equal_width(ECE_BINS)[0]),
        "ece_sweep": _bounded_error(observed, replicates, _swept(observed)[0]),
    }


def _bounded_error(observed: Histogram, replicates: Histogram, index: Array) -> Bounded:
    """The true errors under which the one that was seen would be no surprise.

    Noise adds to a calibration error, so replicates of it lie too high. Here the replicates' noise
    is added to true gaps of every size, in the proportions that were seen.
    """
    _, index = np.unique(index, return_inverse=True)
    size, images = index.max() + 1, observed.counts.sum()
    gaps = sum_by(index, observed.score_sums - observed.positives, size)[0] / images
    nearest = np.searchsorted(observed.cuts()[1:-1], expit(replicates.logits()))
    sums = sum_by(index[nearest], replicates.score_sums - replicates.positives, size)
    noise = sums / np.maximum(replicates.counts.sum(axis=1, keepdims=True), 1)
    noise -= noise.mean(axis=0)
    value = float(np.abs(gaps).sum())
    shape = gaps / value if value else np.full(size, 1 / size)
    truths = np.linspace(0, min(value + 4 * noise.std(axis=0).sum(), 1), _TRUTHS_TRIED)
    seen = [np.abs(truth * shape + noise).sum(axis=1) for truth in truths]
    least, most = np.maximum.accumulate(np.percentile(seen, (2.5, 97.5), axis=1), axis=1)
    low, high = (float(np.interp(value, each, truths)) for each in (most, least))
    return Bounded(value, min(low, value), max(high, value), noise @ np.sign(gaps), inflated=True)


def _swept(histogram: Histogram) -> Array:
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
    return _equal_mass(counts, chosen)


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
