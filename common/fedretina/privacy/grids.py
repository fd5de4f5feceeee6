"""Histograms on bins that are fixed in advance, so that their size says nothing of the images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedretina.core.records import Array
from fedretina.core.seeding import generator
from fedretina.metrics.histogram import FINEST_BINS, LOGIT_LIMIT, REPLICATE_BINS, Histogram, sum_by


@dataclass(frozen=True)
class Grid:
    """Bins of `width` on the logit scale up to ±`reach`, then twice as wide with each doubling."""

    width: float
    reach: float

    @cached_property
    def starts(self) -> Array:
        """Each bin's first step on the histograms' own finest scale."""
        upper, end, width = [np.arange(0, self.reach, self.width)], self.reach, self.width
        while end < LOGIT_LIMIT:
            end, width = 2 * end, 2 * width
            upper.append(np.arange(end / 2, end, width))
        edges = np.concatenate(upper)
        logits = np.concatenate([[-LOGIT_LIMIT], -edges[:0:-1], edges])
        return np.asarray((logits + LOGIT_LIMIT) / (2 * LOGIT_LIMIT) * FINEST_BINS, np.int32)

    def place(self, finest: Array) -> Array:
        return np.asarray(np.searchsorted(self.starts, finest, side="right") - 1)

    def spread(self, histogram: Histogram) -> tuple[Array, Array, Array]:
        """The counts, positives and score sums in every bin."""
        index, size = self.place(histogram.bins << histogram.coarseness), len(self.starts)
        parts = histogram.counts, histogram.positives, histogram.score_sums
        counts, positives, score_sums = (sum_by(index, part, size) for part in parts)
        return counts, positives, score_sums

    def gathered(self, counts: Array, positives: Array, score_sums: Array) -> Histogram:
        occupied = counts[0] > 0
        return Histogram(
            bins=self.starts[occupied],
            counts=counts[:, occupied].astype(np.int32),
            positives=positives[:, occupied].astype(np.int32),
            score_sums=score_sums[:, occupied],
        )


# 28,672 bins, for the figures that are reported and the threshold.
FINE = Grid(2**-12, 1)
# 1,792 bins, for the validation figures of each round, which decide nothing.
ROUNDS = Grid(2**-8, 1)
# 80 bins, for each of the bootstrap's replicates. A site's own bins are never wider than these.
COARSE = Grid(2**-2, 4)


def refined(observed: Histogram, counts: Array, positives: Array) -> Histogram:
    """Replicates that were counted on the coarse grid, dealt back to the observed scores.

    Left coarse, they would tie scores that differ, and so shift an AUC's interval. Given their sum,
    the Poisson weights of a bin's images are multinomial, so they can be drawn again.
    """
    coarse, seen = COARSE.place(observed.bins), observed.counts[0].astype(np.int64)
    rank = np.arange(len(seen))
    if len(seen) > REPLICATE_BINS:
        rank = (seen.cumsum() - seen) * (REPLICATE_BINS - len(COARSE.starts)) // seen.sum()
    _, first, group = np.unique(coarse + rank, return_index=True, return_inverse=True)
    parts = observed.counts, observed.positives, observed.score_sums
    images, of_class, scores = (sum_by(group, part, len(first))[0] for part in parts)

    def dealt(totals: Array, shares: Array, label: str) -> Array:
        result = np.zeros((len(totals), len(first)), np.int32)
        for place in np.unique(coarse[first][shares > 0]):
            within = (coarse[first] == place) & (shares > 0)
            result[:, within] = generator("replicates", label, int(place)).multinomial(
                totals[:, place].astype(np.int64), shares[within] / shares[within].sum()
            )
        return result

    positive = dealt(positives, of_class, "positive")
    both = positive + dealt(counts - positives, images - of_class, "negative")
    return Histogram(
        bins=observed.bins[first],
        counts=both,
        positives=positive,
        score_sums=both * scores / images,
    )
