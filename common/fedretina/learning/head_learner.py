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

    def gradients(
        self, batch: Array, weights: Array, rng: np.random.Generator
    ) -> tuple[float, Tensors]:
        # Scaling the head's few rows, not the batch's many, gives the same logits for less work.
        mean, scale = self._scaling.mean, self._scaling.scale
        features, weight = self._rows.take(batch).astype(np.float64), self._head.weight / scale
        logits = features @ weight.T + (self._head.bias - weight @ mean)
        loss, errors = cross_entropy(logits, self.labels[batch], weights)
        bias = errors.sum(axis=0)
        slope = (errors.T @ features - bias[:, None] * mean) / scale
        return float(loss), {"head.weight": slope, "head.bias": bias}

    def logits(self, examples: Examples) -> Array:
        return self._scaling.fold(self._head).logits(examples.rows)

    def copy_in(self, values: Array) -> Array:
        return values.copy()

    copy_out = copy_in

    def tensors(self) -> Tensors:
        return self.trainable
