"""The threshold that reaches a target, from the histogram of validation scores."""

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.discrimination import youden_threshold
from fedretina.metrics.histogram import Histogram
from fedretina.settings.operating import OperatingPoint

# 0.9 × 10 cases must be 9, whatever the last bit of 0.9.
_ROUNDING = 1e-9


def chosen_threshold(scores: Histogram, point: OperatingPoint | None) -> float | None:
    """None if the images lack the class that the rule needs."""
    if point is None or point.rule is None:
        return youden_threshold(scores)
    if point.threshold is not None:
        return point.threshold
    ill = scores.positives[0].astype(np.int64)
    # At each cut, from referring everybody to referring nobody.
    missed, cleared = (np.r_[0, each.cumsum()] for each in (ill, scores.counts[0] - ill))
    found = missed[-1] - missed
    if point.target_sensitivity is not None:
        cut = _best_cut(found, point.target_sensitivity, cleared)
    else:
        assert point.target_specificity is not None
        cut = _best_cut(cleared, point.target_specificity, found)
    return None if cut is None else float(scores.cuts()[cut])


def _best_cut(aimed_at: Array, target: float, other: Array) -> int | None:
    """Of the cuts that reach the target, the best in the other rate, and then in its own."""
    if not aimed_at.any():
        return None
    reaching = np.flatnonzero(aimed_at >= target * aimed_at.max() - _ROUNDING)
    return int(reaching[np.lexsort((aimed_at[reaching], other[reaching]))[-1]])
