"""Standardising features, from sums that sites can add up."""

from typing import Self

import numpy as np

from fedretina.features.store import Rows
from fedretina.learning.head import Head
from fedretina.records import Array, Record, Sums

# A feature that hardly varies in training would turn into a huge one in any image that differs.
_SMALLEST_SCALE = 0.01


class FeatureSums(Sums):
    count: int
    total: Array
    squares: Array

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
