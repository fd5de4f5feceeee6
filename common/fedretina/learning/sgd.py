"""A site's share of one round: minibatch SGD on the head, in NumPy."""

from collections.abc import Iterator

import numpy as np

from fedretina.learning.examples import Examples
from fedretina.learning.head import Head
from fedretina.learning.scaling import Scaling
from fedretina.records import Array, Record, Tensors


class LocalPlan(Record):
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    class_weights: Array
    # FedProx's μ; 0 is FedAvg.
    mu: float = 0.0


class LocalResult(Record):
    parameters: Tensors
    images: int
    mean_loss: float


def minibatches(count: int, plan: LocalPlan, rng: np.random.Generator) -> Iterator[Array]:
    """Each epoch in a new order, its last partial batch included."""
    for _ in range(plan.epochs):
        order = rng.permutation(count)
        for start in range(0, count, plan.batch_size):
            yield order[start : start + plan.batch_size]


def proximal_gradient(local: Array, shared: Array, mu: float) -> Array:
    """The gradient of (μ/2)·‖local − shared‖², from equation 2 of Li et al. (2020)."""
    return np.asarray(mu * (local - shared))


def train_head(
    shared: Tensors, examples: Examples, scaling: Scaling, plan: LocalPlan, rng: np.random.Generator
) -> LocalResult:
    local = {name: values.copy() for name, values in shared.items()}
    head = Head.of(local)
    total_loss = 0.0
    for batch in minibatches(len(examples), plan, rng):
        labels = examples.labels[batch]
        # Dividing by the batch's size, not its weight, keeps the balance at a one-class site.
        weights = plan.class_weights[labels] / len(batch)
        features = scaling.apply(examples.rows.take(batch))
        loss, gradient = head.loss_and_gradient(features, labels, weights)
        total_loss += loss * len(batch)
        for name, slope in gradient.tensors().items():
            pull = proximal_gradient(local[name], shared[name], plan.mu)
            local[name] -= plan.lr * (slope + plan.weight_decay * local[name] + pull)
    mean_loss = total_loss / (plan.epochs * len(examples))
    return LocalResult(parameters=local, images=len(examples), mean_loss=mean_loss)
