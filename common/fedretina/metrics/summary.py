"""What a site says about a model's scores: counts that add up to the pooled answer."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field
from scipy.special import log_softmax, softmax

from fedretina.core.records import Array, Sums
from fedretina.core.seeding import generator
from fedretina.metrics.decision import decide, referable, referral_logits
from fedretina.metrics.histogram import Histogram, sum_by

REPLICATES = 500


class Tally(Sums):
    """Counts with one row per bootstrap replicate, or a single row for the images themselves."""

    confusion: Array = Field(description="images by true and predicted class")
    class_losses: Array = Field(description="losses, summed over each class")
    squared_error: Array = Field(description="squared errors, summed over images")
    by_class: tuple[Histogram, ...]
    top_label: Histogram

    @property
    def class_counts(self) -> Array:
        return np.asarray(self.confusion.sum(axis=2))

    @property
    def confidence(self) -> Histogram:
        """What calibration is judged on: the second of two classes, or else the likeliest."""
        return self.by_class[1] if len(self.by_class) == 2 else self.top_label

    def at_threshold(self, threshold: float | None) -> Self:
        """With two classes: the same images, decided at a threshold that lies between two bins."""
        if threshold is None:
            return self
        scores = self.by_class[1]
        called = scores.score_sums >= threshold * scores.counts
        by_label = np.stack([scores.counts - scores.positives, scores.positives], axis=1)
        confusion = [(by_label * side[:, None]).sum(axis=2) for side in (~called, called)]
        return self.replace(confusion=np.stack(confusion, axis=2))


class Summary(Sums):
    observed: Tally
    replicates: Tally

    @property
    def confusion(self) -> Array:
        """The images' own, and then each replicate's."""
        return np.vstack([self.observed.confusion, self.replicates.confusion])


def probabilities_of(logits: Array) -> Array:
    return softmax(logits, axis=1) if len(logits) else logits


def tally(
    logits: Array, labels: Array, threshold: float | None = None, classes: Sequence[str] = ()
) -> Tally:
    called = decide(probabilities_of(logits), threshold, classes)
    return weighted_tally(logits, labels, called, np.ones((1, len(labels))))


def referral_tally(logits: Array, labels: Array, classes: Sequence[str]) -> Tally:
    """In two classes, by whether an image needs referral."""
    return tally(referral_logits(logits, classes), referable(classes)[labels].astype(np.intp))


def summarize(
    logits: Array,
    labels: Array,
    patients: Array,
    *,
    seed: int,
    threshold: float | None,
    classes: Sequence[str] = (),
) -> Summary:
    """The tally, and its bootstrap over patients. Of more than two classes, give the names."""
    called = decide(probabilities_of(logits), threshold, classes)
    return weighted_summary(logits, labels, called, bootstrap_weights(patients, seed))


def weighted_summary(logits: Array, labels: Array, called: Array, weights: Array) -> Summary:
    return Summary(
        observed=weighted_tally(logits, labels, called, np.ones((1, len(labels)))),
        replicates=weighted_tally(logits, labels, called, weights),
    )


def bootstrap_weights(patients: Array, seed: int) -> Array:
    """A row for each replicate, and a column for each image.

    A patient's Poisson weights depend on the seed and the patient alone. So replicates add up
    across sites, and two summaries of the same patients are paired.
    """
    distinct, index = np.unique(patients, return_inverse=True)
    draws = [generator("bootstrap", seed, int(key)).poisson(1, REPLICATES) for key in distinct]
    return np.asarray(np.array(draws, np.float64).reshape(-1, REPLICATES)[index].T)


@functools.cache
def zero_summary(classes: int) -> Summary:
    nobody = np.empty(0, np.intp)
    return summarize(np.empty((0, classes)), nobody, nobody, seed=0, threshold=None)


def zero_tally(classes: int) -> Tally:
    return zero_summary(classes).observed


def confusion_of(labels: Array, called: Array, weights: Array, classes: int) -> Array:
    cells = sum_by(labels * classes + called, weights, classes**2)
    return cells.reshape(-1, classes, classes).astype(np.int64)


def weighted_tally(logits: Array, labels: Array, called: Array, weights: Array) -> Tally:
    classes = logits.shape[1]
    log_probabilities = log_softmax(logits, axis=1) if len(logits) else logits
    probabilities = np.exp(log_probabilities)
    truth = np.eye(classes)[labels]
    losses = -log_probabilities[np.arange(len(labels)), labels]
    right = probabilities.argmax(axis=1) == labels
    return Tally(
        confusion=confusion_of(labels, called, weights, classes),
        class_losses=sum_by(labels, weights * losses, classes),
        squared_error=weights @ ((probabilities - truth) ** 2).sum(axis=1),
        by_class=tuple(
            Histogram.on_logit_scale(probabilities[:, k], truth[:, k], weights)
            for k in range(classes)
        ),
        top_label=Histogram.on_logit_scale(probabilities.max(axis=1), right, weights),
    )
