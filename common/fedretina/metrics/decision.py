"""From probabilities to a predicted class, and from classes to the question of referral."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from fedretina.core.records import Array
from fedretina.settings.tasks import are_ordered, needing_referral

REFERRAL_CLASSES = ("no referral", "referral")


def referable(classes: Sequence[str]) -> Array:
    """For each class, whether it needs referral. None does where the classes do not tell."""
    return np.isin(classes, needing_referral(classes))


def derives_referral(classes: Sequence[str]) -> bool:
    """Whether referral is a question apart from the class."""
    return len(classes) > 2 and bool(needing_referral(classes))


def decide(probabilities: Array, threshold: float | None, classes: Sequence[str] = ()) -> Array:
    """The likeliest class or, of grades, the one nearest to the expected grade.

    A threshold first decides for or against referral, and the class is then one on that side.
    """
    if probabilities.shape[1] == 2 and threshold is not None:
        return np.asarray(probabilities[:, 1] >= threshold, np.intp)
    preference = probabilities
    if are_ordered(classes):
        grades = np.arange(len(classes))
        preference = -np.abs(grades - (probabilities @ grades)[:, None])
    if threshold is not None:
        refers = referable(classes)
        referred = probabilities[:, refers].sum(axis=1) >= threshold
        preference = np.where(refers == referred[:, None], preference, -np.inf)
    return np.asarray(preference.argmax(axis=1))


def referral_logits(logits: Array, classes: Sequence[str]) -> Array:
    """Two logits for each image, whose softmax is the summed probability of either side."""
    refers = referable(classes)
    sides = [logsumexp(logits[:, side], axis=1) for side in (~refers, refers)]
    return np.stack(sides, axis=1)


def referral_confusion(confusion: Array, classes: Sequence[str]) -> Array:
    sides = np.eye(2, dtype=np.int64)[referable(classes).astype(np.intp)]
    return np.asarray(sides.T @ confusion @ sides)
