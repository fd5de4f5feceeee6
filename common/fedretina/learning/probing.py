"""A site's sums for several candidate heads at once, in one pass over its features."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, Sums
from fedretina.learning.examples import Examples
from fedretina.learning.head import Head, cross_entropy
from fedretina.learning.temperature import LossGrid


class Gradients(Sums):
    """For each candidate, the class-weighted sum of training losses, and its gradient."""

    mass: float = Field(description="the weighted number of training images")
    losses: Array = Field(description="losses, summed over images")
    weight: Array = Field(description="the gradient, summed over the training images")
    bias: Array = Field(description="the gradient, summed over the training images")

    @classmethod
    def over(cls, heads: Sequence[Head], examples: Examples, class_weights: Array) -> Self:
        joined = _joined(heads)
        shape = (len(heads), len(class_weights))
        losses, bias = np.zeros(len(heads)), np.zeros(shape)
        weight = np.zeros(joined.weight.shape)
        for part, features in examples.rows.chunks():
            labels = examples.labels[part]
            logits = (features @ joined.weight.T + joined.bias).reshape(-1, *shape).swapaxes(0, 1)
            loss, errors = cross_entropy(logits, labels, class_weights[labels])
            losses += loss
            bias += errors.sum(axis=1)
            weight += errors.swapaxes(1, 2).reshape(-1, len(labels)) @ features
        mass = float(class_weights[examples.labels].sum())
        return cls(mass=mass, losses=losses, weight=weight.reshape(*shape, -1), bias=bias)


class Probed(Sums):
    gradients: Gradients | None = Field(alias="slopes")
    grids: tuple[LossGrid, ...]


def probe(
    heads: Sequence[Head], train: Examples | None, val: Examples, class_weights: Array
) -> Probed:
    """The heads take raw features. Without `train`, they are only validated."""
    logits = np.split(_joined(heads).logits(val.rows), len(heads), axis=1)
    return Probed(
        gradients=None if train is None else Gradients.over(heads, train, class_weights),
        grids=tuple(LossGrid.over(each, val.labels, class_weights) for each in logits),
    )


def _joined(heads: Sequence[Head]) -> Head:
    return Head(
        weight=np.concatenate([head.weight for head in heads]),
        bias=np.concatenate([head.bias for head in heads]),
    )
