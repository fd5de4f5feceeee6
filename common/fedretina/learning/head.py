"""The linear classifier on top of a backbone's features, and the scaling of those features."""

import functools
from typing import Self

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, Record, Sums, Tensors
from fedretina.core.rows import Rows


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


def in_grade_order(weight: Array) -> Array:
    """The nearest weights that rise by one and the same step from each grade to the next.

    Such a head is the adjacent-categories model: a single score of severity, and a bias per grade.
    """
    grades = np.arange(len(weight)) - (len(weight) - 1) / 2
    return np.outer(grades, grades @ weight / (grades @ grades)).astype(weight.dtype)


def cross_entropy(logits: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted sum of losses and its gradient, for logits of shape (…, images, classes)."""
    # Written out, and in place: on a minibatch each call costs more than its arithmetic.
    lowered = logits - np.maximum.reduce(logits, axis=-1, keepdims=True)
    errors = np.exp(lowered)
    totals = np.add.reduce(errors, axis=-1)
    truth = _identity(logits.shape[-1], dtype=logits.dtype).take(labels, axis=1).T
    errors /= totals[..., None]
    errors -= truth
    errors *= weights.astype(errors.dtype, copy=False)[:, None]
    lowered *= truth
    return (np.log(totals) - np.add.reduce(lowered, axis=-1)) @ weights, errors


_identity = functools.cache(np.eye)

# A feature that hardly varies in training would turn into a huge one in any image that differs.
_SMALLEST_SCALE = 0.01


class FeatureSums(Sums):
    count: int = Field(description="training images")
    total: Array = Field(description="each feature, summed over the training images")
    squares: Array = Field(description="each feature's square, summed likewise")

    @classmethod
    def over(cls, rows: Rows) -> Self:
        total, squares = np.zeros(rows.width), np.zeros(rows.width)
        for _, features in rows.chunks():
            total += features.sum(axis=0)
            squares += np.einsum("ij,ij->j", features, features)
        return cls(count=len(rows), total=total, squares=squares)


class Scaling(Record):
    mean: Array
    scale: Array

    @classmethod
    def identity(cls, width: int) -> Self:
        return cls(mean=np.zeros(width), scale=np.ones(width))

    @classmethod
    def standardizing(cls, sums: FeatureSums) -> Self:
        mean = sums.total / sums.count
        deviation = np.sqrt(np.maximum(sums.squares / sums.count - mean**2, 0))
        floor = max(_SMALLEST_SCALE * deviation.mean(), 1e-6)
        return cls(mean=mean, scale=np.maximum(deviation, floor))

    def apply(self, features: Array) -> Array:
        return np.asarray((features - self.mean) / self.scale)

    def fold(self, head: Head) -> Head:
        """The head that gives, on raw features, what `head` gives on scaled ones."""
        weight = head.weight / self.scale
        return Head(weight=weight, bias=head.bias - weight @ self.mean)

    def unfold(self, head: Head) -> Head:
        """The reverse of `fold`."""
        return Head(weight=head.weight * self.scale, bias=head.bias + head.weight @ self.mean)
