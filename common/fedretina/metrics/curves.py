"""The points of ROC, reliability and decision curves, from the same histograms as AUC and ECE."""

from collections.abc import Sequence

import numpy as np

from fedretina.core.records import Array
from fedretina.metrics.figures import Json
from fedretina.metrics.histogram import Histogram, sum_by
from fedretina.metrics.summary import Tally

ROC_STEPS = 200
_DECISION_THRESHOLDS = np.arange(1, 100) / 100
# Below this many images, ten bins would show little but noise.
_ENOUGH_FOR_TEN_BINS = 200


def curves(tally: Tally, classes: Sequence[str], prevalence: float | None = None) -> Json:
    """A ROC curve for each class against the rest or, with two classes, for the second."""
    first = int(len(classes) == 2)
    pairs = zip(classes[first:], tally.by_class[first:], strict=True)
    return {
        "roc": {name: roc_points(histogram) for name, histogram in pairs},
        "reliability": reliability_points(tally.confidence),
        **({"decision": decision_points(tally.by_class[1], prevalence)} if first else {}),
    }


def roc_points(histogram: Histogram) -> Json | None:
    """The curve's corners, at most one per step along it; None unless both labels occur."""
    positives = histogram.positives[0, ::-1].astype(np.int64)
    negatives = histogram.counts[0, ::-1] - positives
    if not positives.any() or not negatives.any():
        return None
    turns = positives[:-1] * negatives[1:] != positives[1:] * negatives[:-1]
    corners = np.r_[True, turns, True]
    x, y = (np.r_[0, steps.cumsum()][corners] / steps.sum() for steps in (negatives, positives))
    # The path is 2 long. A corner that is dropped lies within one step of one that is kept.
    _, kept = np.unique(np.floor((x + y) * ROC_STEPS / 2), return_index=True)
    # Unrounded, because a confident model's thresholds differ only in late digits.
    thresholds = histogram.cuts()[::-1][corners][kept].tolist()
    return {
        "false_positive_rate": _listed(x[kept]),
        "sensitivity": _listed(y[kept]),
        "threshold": [None, *thresholds[1:]],
    }


def decision_points(histogram: Histogram, prevalence: float | None) -> Json | None:
    """Net benefit, after Vickers and Elkin (2006): cases found, less false alarms at their odds."""
    positives = histogram.positives[0].astype(np.int64)
    negatives = histogram.counts[0] - positives
    if not positives.any() or not negatives.any():
        return None
    ill = prevalence or positives.sum() / histogram.counts.sum()
    referred = histogram.score_sums >= _DECISION_THRESHOLDS[:, None] * histogram.counts
    found, alarms = (referred @ each / each.sum() for each in (positives, negatives))
    cost = (1 - ill) * _DECISION_THRESHOLDS / (1 - _DECISION_THRESHOLDS)
    return {
        "threshold": _listed(_DECISION_THRESHOLDS),
        "net_benefit": _listed(ill * found - cost * alarms),
        "refer_all": _listed(ill - cost),
    }


def reliability_points(histogram: Histogram) -> Json:
    """The mean score and the share of positives in each occupied one of equally wide bins."""
    bins = 10 if histogram.counts.sum() >= _ENOUGH_FOR_TEN_BINS else 5
    index = histogram.equal_width(bins)
    counts, scores, positives = (
        sum_by(index, values, bins)[0]
        for values in (histogram.counts, histogram.score_sums, histogram.positives)
    )
    used = counts > 0
    return {
        "predicted": _listed(scores[used] / counts[used]),
        "observed": _listed(positives[used] / counts[used]),
        "n": counts[used].astype(int).tolist(),
    }


def _listed(values: Array) -> list[float]:
    return [round(float(value), 4) for value in values]
