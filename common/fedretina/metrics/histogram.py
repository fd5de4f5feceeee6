"""Scores of a yes-or-no question, counted in ordered bins. Every curve metric reads this."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field
from scipy.special import expit, logit

from fedretina.core.records import Array, Record

LOGIT_LIMIT = 32.0
_FINEST = 20
FINEST_BINS = 2**_FINEST
# Replicates multiply a histogram's size, so their bins are widened until this many are occupied.
REPLICATE_BINS = 256
# On the logit scale: no observed histogram has a wider bin, under masks or not.
_WIDEST_BIN = 2**-7
# Nearer to 0 or 1, a sum of scores no longer tells their logit.
_LAST_PRECISE_LOGIT = 16


class Histogram(Record):
    """Only occupied bins are kept. Rows are bootstrap replicates; a plain count has one row."""

    bins: Array = Field(description="the score ranges that occur; most hold a single image")
    counts: Array = Field(description="images in each range")
    positives: Array = Field(description="of those, the ones of the class, or classified correctly")
    score_sums: Array = Field(description="the scores in each range, summed")
    # How many times the logit scale's finest bins have been joined in pairs.
    coarseness: int = Field(default=0, ge=0, le=_FINEST, description="how wide those ranges are")

    @classmethod
    def of_scores(cls, scores: ArrayLike, labels: ArrayLike) -> Self:
        """One bin per distinct score, which loses nothing."""
        values, outcomes = np.asarray(scores, np.float64), np.asarray(labels)
        if values.ndim != 1 or values.shape != outcomes.shape:
            raise ValueError("scores and labels must be one-dimensional and equally long")
        if not ((values >= 0) & (values <= 1)).all():
            raise ValueError("scores must be probabilities between 0 and 1")
        if not np.isin(outcomes, (0, 1)).all():
            raise ValueError("labels must be 0 or 1")
        return cls._count(values, values, outcomes, np.ones((1, len(values))))

    @classmethod
    def on_logit_scale(cls, scores: Array, outcomes: Array, weights: Array) -> Self:
        """Bins on a fixed scale, the same at every site, so that histograms add up."""
        position = (logit(scores) + LOGIT_LIMIT) / (2 * LOGIT_LIMIT)
        bins = np.clip(position * FINEST_BINS, 0, FINEST_BINS - 1).astype(np.int32)
        coarseness = _joinings(bins, len(weights))
        return cls._count(bins >> coarseness, scores, outcomes, weights, coarseness)

    @classmethod
    def _count(
        cls, bins: Array, scores: Array, outcomes: Array, weights: Array, coarseness: int = 0
    ) -> Self:
        occupied, index = np.unique(bins, return_inverse=True)
        size = len(occupied)
        return cls(
            bins=occupied,
            counts=sum_by(index, weights, size).astype(np.int32),
            positives=sum_by(index, weights * outcomes, size).astype(np.int32),
            score_sums=sum_by(index, weights * scores, size),
            coarseness=coarseness,
        )

    def equal_width(self, bins: int) -> Array:
        """For each column, which of `bins` equally wide ranges of score it lies in."""
        scores = self.score_sums / np.maximum(self.counts, 1)
        return np.asarray(np.minimum(scores * bins, bins - 1), np.intp)

    def logits(self) -> Array:
        """For each column of a histogram on the logit scale: the logit of its mean score."""
        starts, counts = self._starts(), self.counts.sum(axis=0)
        means = logit(np.clip(self.score_sums.sum(axis=0) / np.maximum(counts, 1), 0, 1))
        return np.where(np.abs(means) < _LAST_PRECISE_LOGIT, means, starts)

    def cuts(self) -> Array:
        """The scores that part each bin from the one before it, and one above the last.

        Each lies halfway across a gap, or else on a bin's edge, so that it parts no bin.
        """
        starts = self._starts()
        if not len(starts):
            return np.array([0.5])
        gaps = np.diff(starts)
        inner = starts[1:] - np.where(gaps > 2 * _WIDEST_BIN, gaps / 2, 0)
        # The first bin of the scale also holds every score below it.
        lowest = starts[0] - 1 if self.bins[0] else -np.inf
        return np.asarray(expit(np.r_[lowest, inner, starts[-1] + 1]))

    def _starts(self) -> Array:
        return np.asarray(((self.bins << self.coarseness) / FINEST_BINS * 2 - 1) * LOGIT_LIMIT)

    def fixed_shape(self) -> object:
        """The scale is the same everywhere, so only the rows count, if the parts fit each other."""
        parts = {part.shape for part in (self.counts, self.positives, self.score_sums)}
        rows = self.counts.shape[:1]
        sound = self.bins.dtype.kind == "i" and parts == {(*rows, self.bins.size)}
        return rows if sound and self.bins.ndim == 1 else None

    def __add__(self, other: Self) -> Self:
        """The bins end up just as they would for all the scores together."""
        coarseness = max(self.coarseness, other.coarseness)
        bins = np.concatenate([part.bins >> coarseness - part.coarseness for part in (self, other)])
        further = _joinings(bins, len(self.counts))
        occupied, index = np.unique(bins >> further, return_inverse=True)

        def merged(mine: Array, theirs: Array) -> Array:
            both = np.concatenate([mine, theirs], axis=1)
            return sum_by(index, both, len(occupied)).astype(mine.dtype, copy=False)

        return type(self)(
            bins=occupied,
            counts=merged(self.counts, other.counts),
            positives=merged(self.positives, other.positives),
            score_sums=merged(self.score_sums, other.score_sums),
            coarseness=coarseness + further,
        )


def _joinings(bins: Array, rows: int) -> int:
    """Fixed wide bins would tie scores that lie close together, and so bias an AUC's interval."""
    times = 0
    while rows > 1 and len(np.unique(bins >> times)) > REPLICATE_BINS:
        times += 1
    return times


def sum_by(index: Array, values: Array, size: int) -> Array:
    """For each row of `values`, its sums over the columns that share an index below `size`."""
    rows = len(values)
    flat = index if rows == 1 else index + size * np.arange(rows)[:, None]
    sums = np.bincount(flat.ravel(), values.ravel(), rows * size)
    return sums.reshape(rows, size).astype(np.float64, copy=False)


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, and NaN where there is nothing to divide by."""
    result: Array = numerator / np.where(denominator > 0, denominator, np.nan)
    return result


def single(values: Array) -> float | None:
    """The value of a plain count's only row, or None where it is undefined."""
    return None if np.isnan(values[0]) else float(values[0])
