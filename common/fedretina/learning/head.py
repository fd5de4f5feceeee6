"""The linear classifier on top of a backbone's features."""

import functools
from typing import Self

import numpy as np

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


def cross_entropy(logits: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted sum of losses and its gradient, for logits of shape (…, images, classes)."""
    # Written out, and in place: on a minibatch each call costs more than its arithmetic.
    lowered = logits - np.maximum.reduce(logits, axis=-1, keepdims=True)
    errors = np.exp(lowered)
    totals = np.add.reduce(errors, axis=-1)
    truth = _identity(logits.shape[-1]).take(labels, axis=1).T
    errors /= totals[..., None]
    errors -= truth
    errors *= weights[:, None]
    lowered *= truth
    return (np.log(totals) - np.add.reduce(lowered, axis=-1)) @ weights, errors


_identity = functools.cache(np.eye)
