"""The linear classifier on top of a backbone's features."""

from typing import Self

import numpy as np
from scipy.special import log_softmax

from fedretina.features.store import Rows
from fedretina.records import Array, Record, Tensors


class Head(Record):
    weight: Array  # classes × features
    bias: Array

    @classmethod
    def zeros(cls, classes: int, width: int) -> Self:
        return cls(weight=np.zeros((classes, width)), bias=np.zeros(classes))

    @classmethod
    def of(cls, tensors: Tensors) -> Self:
        return cls(weight=tensors["head.weight"], bias=tensors["head.bias"])

    def tensors(self) -> Tensors:
        return {"head.weight": np.ascontiguousarray(self.weight), "head.bias": self.bias}

    def logits(self, rows: Rows) -> Array:
        logits = np.empty((len(rows), len(self.bias)))
        for part, features in rows.chunks():
            logits[part] = features @ self.weight.T + self.bias
        return logits

    def loss_and_gradient(
        self, features: Array, labels: Array, weights: Array
    ) -> tuple[float, Self]:
        """The weighted sum of cross-entropies, and its gradient in the shape of a head."""
        loss, errors = cross_entropy(features @ self.weight.T + self.bias, labels, weights)
        return float(loss), type(self)(weight=errors.T @ features, bias=errors.sum(axis=0))


def cross_entropy(logits: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted sum of losses and its gradient, for logits of shape (…, images, classes)."""
    log_probabilities = log_softmax(logits, axis=-1)
    images = np.arange(len(labels))
    errors = np.exp(log_probabilities)
    errors[..., images, labels] -= 1
    return -log_probabilities[..., images, labels] @ weights, errors * weights[:, None]
