"""The calibration slope and intercept: logistic regressions of the label on the score's logit."""

import numpy as np
from scipy.special import expit

from fedretina.core.records import Array
from fedretina.metrics.histogram import Histogram
from fedretina.metrics.intervals import Bounded, Z, design_effect, widening

_MOST_STEPS = 100


def calibration_line(observed: Histogram, replicates: Histogram) -> dict[str, Bounded]:
    """Perfect calibration has slope 1 and intercept 0. The intercept is fitted with slope 1.

    Both need both labels, and the slope needs their scores to overlap: otherwise it is infinite.
    """
    ill = np.flatnonzero(observed.positives[0])
    well = np.flatnonzero(observed.counts[0] - observed.positives[0])
    nothing = Bounded.undefined(len(replicates.counts))
    both = len(ill) > 0 and len(well) > 0
    overlap = both and ill[0] < well[-1] and well[0] < ill[-1]
    return {
        "calibration_slope": _fitted(observed, replicates, sloped=True) if overlap else nothing,
        "calibration_intercept": _fitted(observed, replicates, sloped=False) if both else nothing,
    }


def _fitted(observed: Histogram, replicates: Histogram, *, sloped: bool) -> Bounded:
    """The last coefficient, with Wald's interval."""

    def design(histogram: Histogram) -> tuple[Array, Array]:
        logits = histogram.logits()
        ones = np.ones_like(logits)
        return (np.c_[ones, logits], 0 * logits) if sloped else (ones[:, None], logits)

    terms, offset = design(observed)
    counts, positives = observed.counts[0], observed.positives[0]
    coefficients = _regression(terms, offset, counts, positives)
    risks = expit(terms @ coefficients + offset)
    # How a residual moves the coefficient, given its image's terms.
    pull = np.linalg.pinv(terms.T * (counts * risks * (1 - risks)) @ terms, hermitian=True)[-1]

    coarse_terms, coarse_offset = design(replicates)
    coarse_risks, pulls = expit(coarse_terms @ coefficients + coarse_offset), coarse_terms @ pull
    noise = (replicates.positives - replicates.counts * coarse_risks) @ pulls
    noise -= noise.mean()
    ill, everyone = replicates.positives.mean(axis=0), replicates.counts.mean(axis=0)
    alone = (ill * (1 - coarse_risks) ** 2 + (everyone - ill) * coarse_risks**2) @ pulls**2
    images = np.r_[counts.sum(), replicates.counts.sum(axis=1)]
    errors = float(counts @ (risks * (1 - risks)))
    effect = design_effect(errors * noise.var() / max(alone, 1e-300), errors, images)
    # With the slope held at 1 the model may be wrong, and the residuals then say so.
    variance = pull[-1] if sloped else max(pull[-1], alone)
    value, half = float(coefficients[-1]), Z * float(np.sqrt(variance * effect * widening(images)))
    return Bounded(value, value - half, value + half, noise)


def _regression(terms: Array, offset: Array, counts: Array, positives: Array) -> Array:
    """Newton's method, with each step halved until the loss falls."""

    def loss(coefficients: Array) -> float:
        logits = terms @ coefficients + offset
        return float(counts @ np.logaddexp(0, logits) - positives @ logits)

    best = np.zeros(terms.shape[1])
    for _ in range(_MOST_STEPS):
        risks, before = expit(terms @ best + offset), loss(best)
        curvature = terms.T * (counts * risks * (1 - risks)) @ terms
        step = np.linalg.pinv(curvature, hermitian=True) @ terms.T @ (positives - counts * risks)
        while loss(best + step) > before:
            step /= 2
        best = best + step
        if np.abs(step).max() < 1e-9:
            break
    return best
