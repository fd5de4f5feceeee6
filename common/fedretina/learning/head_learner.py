"""A head on cached features, as something to train by local steps. It needs no torch."""

import numpy as np

from fedretina.learning.examples import Examples
from fedretina.learning.head import Head, cross_entropy
from fedretina.learning.scaling import Scaling
from fedretina.records import Array, Tensors


class HeadLearner:
    def __init__(self, parameters: Tensors, scaling: Scaling, train: Examples) -> None:
        self.trainable = {name: values.copy() for name, values in parameters.items()}
        self.labels = train.labels
        self._head, self._scaling, self._rows = Head.of(self.trainable), scaling, train.rows
        self._scaled = bool(scaling.mean.any() or (scaling.scale != 1).any())

    def gradients(
        self, batch: Array, weights: Array, rng: np.random.Generator
    ) -> tuple[float, Tensors]:
        # Scaling the head's few rows, not the batch's many, gives the same logits for less work.
        features, (weight, bias) = self._rows.take(batch), (self._head.weight, self._head.bias)
        if self._scaled:
            weight = weight / self._scaling.scale
            bias = bias - weight @ self._scaling.mean
        # The two large products run in the features' own precision; the head stays in float64.
        logits = weight.astype(features.dtype) @ features.T + bias[:, None]
        loss, errors = cross_entropy(logits.T, self.labels[batch], weights)
        slope, bias_slope = errors.T.astype(features.dtype) @ features, errors.sum(axis=0)
        if self._scaled:
            slope = (slope - bias_slope[:, None] * self._scaling.mean) / self._scaling.scale
        return float(loss), {
            "head.weight": slope.astype(np.float64, copy=False),
            "head.bias": bias_slope,
        }

    def logits(self, examples: Examples) -> Array:
        return self._scaling.fold(self._head).logits(examples.rows)

    def copy_in(self, values: Array) -> Array:
        return values.copy()

    copy_out = copy_in

    def tensors(self) -> Tensors:
        return self.trainable
