"""A site's share of one round: minibatch steps from the shared model.

The updates use arithmetic operators alone, so one loop serves NumPy heads and torch networks.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, Record, Tensors
from fedretina.learning.examples import Examples
from fedretina.learning.head import Head, Scaling, cross_entropy

_ADAM_DECAYS = (0.9, 0.999)
_ADAM_EPSILON = 1e-8


class LocalPlan(Record):
    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=1)
    lr: float
    weight_decay: float
    class_weights: Array
    optimizer: Literal["sgd", "adam"] = "sgd"
    # Where the round stands in the schedule of learning rates.
    epochs_before: int = 0
    warmup: int = 0
    lr_drops: tuple[int, ...] = ()
    # FedProx's μ; 0 is FedAvg.
    mu: float = 0.0
    # SCAFFOLD's server variate.
    control: Tensors | None = None

    @property
    def needs_memory(self) -> bool:
        return self.optimizer == "adam" or self.control is not None


class Memory(Record):
    """What a site carries from one of its rounds to the next. It never leaves the site."""

    format: Literal[1] = 1
    control: Tensors = Field(default_factory=dict)
    adam_means: Tensors = Field(default_factory=dict)
    adam_squares: Tensors = Field(default_factory=dict)
    steps: int = 0


class LocalResult(Record):
    parameters: Tensors = Field(description="the model after training on this site's images")
    images: int = Field(ge=1, description="the number of images used")
    mean_loss: float = Field(description="the mean training loss")
    control_change: Tensors | None = Field(
        None, description="the change in this site's mean gradient"
    )


class Learner(Protocol):
    """A model with its training examples. Its values are NumPy arrays or torch tensors."""

    labels: Array
    trainable: dict[str, Any]

    def gradients(
        self, batch: Array, weights: Array, rng: np.random.Generator
    ) -> tuple[float, dict[str, Any]]:
        """The weighted sum of the batch's losses, and its gradient, which the caller may change."""

    def logits(self, examples: Examples) -> Array: ...

    def copy_in(self, values: Array) -> Any: ...

    def copy_out(self, values: Any) -> Array: ...

    def tensors(self) -> Tensors:
        """All that the round changed: the trainable values, and any running statistics."""


def minibatches(
    count: int, plan: LocalPlan, rng: np.random.Generator
) -> Iterator[tuple[Array, float]]:
    """Each batch with its learning rate. An epoch has a new order, and keeps its last few."""
    per_epoch = math.ceil(count / plan.batch_size)
    for epoch in range(plan.epochs_before, plan.epochs_before + plan.epochs):
        order = rng.permutation(count)
        rate = plan.lr / 10 ** sum(epoch >= drop for drop in plan.lr_drops)
        for number in range(per_epoch):
            warmth = min((epoch * per_epoch + number + 1) / max(plan.warmup, 1), 1)
            yield order[number * plan.batch_size :][: plan.batch_size], rate * warmth


def proximal_gradient(local: Any, shared: Any, mu: float) -> Any:
    """The gradient of (μ/2)·‖local − shared‖², from equation 2 of Li et al. (2020)."""
    return mu * (local - shared)


def train_locally(
    learner: Learner, plan: LocalPlan, memory: Memory, rng: np.random.Generator
) -> tuple[LocalResult, Memory]:
    start = {name: learner.copy_out(values) for name, values in learner.trainable.items()}

    def brought_in(kept: Tensors, *, needed: bool) -> dict[str, Any]:
        names = start if needed else ()
        return {name: learner.copy_in(kept.get(name, 0 * start[name])) for name in names}

    # SCAFFOLD (Karimireddy et al., 2020) adds c − cₖ to every gradient.
    drift = {name: c - memory.control.get(name, 0) for name, c in (plan.control or {}).items()}
    correction = brought_in(drift, needed=bool(drift))
    shared = brought_in(start, needed=plan.mu > 0)
    means = brought_in(memory.adam_means, needed=plan.optimizer == "adam")
    squares = brought_in(memory.adam_squares, needed=plan.optimizer == "adam")

    steps, total_loss, total_rate = memory.steps, 0.0, 0.0
    image_weights = plan.class_weights[learner.labels]
    for batch, rate in minibatches(len(learner.labels), plan, rng):
        # Dividing by the batch's size, not its weight, keeps the balance at a one-class site.
        loss, gradients = learner.gradients(batch, image_weights[batch] / len(batch), rng)
        steps, total_loss, total_rate = steps + 1, total_loss + loss * len(batch), total_rate + rate
        for name, values in learner.trainable.items():
            gradient = gradients[name]
            if plan.weight_decay:
                gradient += plan.weight_decay * values
            if shared:
                gradient += proximal_gradient(values, shared[name], plan.mu)
            if correction:
                gradient += correction[name]
            if means:
                gradient = _adam_direction(gradient, means[name], squares[name], steps)
            gradient *= rate
            values -= gradient

    end = learner.tensors()
    change = {n: (start[n] - end[n]) / total_rate - c for n, c in (plan.control or {}).items()}
    result = LocalResult(
        parameters=end,
        images=len(learner.labels),
        mean_loss=total_loss / (plan.epochs * len(learner.labels)),
        control_change=change or None,
    )
    return result, Memory(
        control={name: memory.control.get(name, 0) + step for name, step in change.items()},
        adam_means={name: learner.copy_out(values) for name, values in means.items()},
        adam_squares={name: learner.copy_out(values) for name, values in squares.items()},
        steps=steps,
    )


def _adam_direction(gradient: Any, mean: Any, square: Any, step: int) -> Any:
    """Algorithm 1 of Kingma and Ba (2015). Updates `mean` and `square` in place."""
    first, second = _ADAM_DECAYS
    mean += (1 - first) * (gradient - mean)
    square += (1 - second) * (gradient * gradient - square)
    return mean / (1 - first**step) / ((square / (1 - second**step)) ** 0.5 + _ADAM_EPSILON)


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
        gradient, bias_gradient = errors.T.astype(features.dtype) @ features, errors.sum(axis=0)
        if self._scaled:
            gradient = (
                gradient - bias_gradient[:, None] * self._scaling.mean
            ) / self._scaling.scale
        return float(loss), {
            "head.weight": gradient.astype(np.float64, copy=False),
            "head.bias": bias_gradient,
        }

    def logits(self, examples: Examples) -> Array:
        return self._scaling.fold(self._head).logits(examples.rows)

    def copy_in(self, values: Array) -> Array:
        return values.copy()

    copy_out = copy_in

    def tensors(self) -> Tensors:
        return self.trainable
