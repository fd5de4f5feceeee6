"""Class-weighted logistic regression from summed gradients: the `exact` head.

Each candidate minimises  mean weighted cross-entropy + (λ/2)·‖weight‖²  on scaled features.
A point of the search is a head's weight matrix with the bias as its last column.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field

from fedretina.core.records import Array, Record, Sums
from fedretina.learning.examples import Examples, class_weights
from fedretina.learning.head import Head, cross_entropy, in_grade_order
from fedretina.learning.lbfgs import Evaluated, Search, Whiten, whiteners
from fedretina.learning.moments import Moments, moments_of
from fedretina.learning.temperature import LossGrid, best_candidate, calibrated
from fedretina.metrics.summary import referral_tally
from fedretina.metrics.thresholds import chosen_threshold
from fedretina.settings.operating import OperatingPoint
from fedretina.settings.recipe import Recipe
from fedretina.settings.strategies import WHITENED_ROUNDS
from fedretina.settings.tasks import are_ordered

# From here on, a site's own head takes its products in float32, in half the time. Its sums never
# meet another site's, so nothing depends on their last bits.
_MANY_ROWS = 4096


class Gradients(Sums):
    """For each candidate, the class-weighted sum of training losses, and its gradient."""

    mass: float = Field(description="the weighted number of training images")
    losses: Array = Field(description="losses, summed over images")
    weight: Array = Field(description="the gradient, summed over the training images")
    bias: Array = Field(description="the gradient, summed over the training images")

    @classmethod
    def over(
        cls,
        heads: Sequence[Head],
        examples: Examples,
        class_weights: Array,
        kind: DTypeLike = np.float64,
    ) -> Self:
        """Each chunk's share is computed in `kind`, and the shares are added up in float64."""
        joined = _joined(heads)
        weights, biases = joined.weight.astype(kind), joined.bias.astype(kind)
        shape = (len(heads), len(class_weights))
        losses, bias = np.zeros(len(heads)), np.zeros(shape)
        weight = np.zeros(joined.weight.shape)
        for part, features in examples.rows.chunks(kind):
            labels = examples.labels[part]
            # With the images along the last axis of memory, NumPy's loops are long ones.
            logits = (weights @ features.T + biases[:, None]).reshape(*shape, -1).mT
            loss, errors = cross_entropy(logits, labels, class_weights[labels])
            losses += loss
            bias += errors.sum(axis=1)
            weight += errors.mT.reshape(-1, len(labels)) @ features
        mass = float(class_weights[examples.labels].sum())
        return cls(mass=mass, losses=losses, weight=weight.reshape(*shape, -1), bias=bias)


class Probed(Sums):
    gradients: Gradients | None = Field(alias="slopes")
    grids: tuple[LossGrid, ...]


def probe(
    heads: Sequence[Head],
    train: Examples | None,
    val: Examples,
    class_weights: Array,
    kind: DTypeLike = np.float64,
) -> Probed:
    """A site's sums for several heads at once, which take raw features.

    Without `train`, they are only validated.
    """
    logits = np.split(_joined(heads).logits(val.rows), len(heads), axis=1)
    return Probed(
        gradients=None if train is None else Gradients.over(heads, train, class_weights, kind),
        grids=tuple(LossGrid.over(each, val.labels, class_weights) for each in logits),
    )


def _joined(heads: Sequence[Head]) -> Head:
    return Head(
        weight=np.concatenate([head.weight for head in heads]),
        bias=np.concatenate([head.bias for head in heads]),
    )


class Candidates(Record):
    """A search for each penalty, and the validation losses of its best point."""

    searches: tuple[Search, ...]
    grids: tuple[LossGrid, ...] = ()

    @property
    def converged(self) -> bool:
        return all(search.converged for search in self.searches)

    def choice(self) -> tuple[int, Evaluated]:
        """The best candidate on validation data, and its best point."""
        chosen = best_candidate(self.grids)
        best = self.searches[chosen].best
        assert best is not None
        return chosen, best


class Regression:
    def __init__(
        self,
        moments: Moments,
        class_weights: Array,
        penalties: Sequence[float],
        standardize: bool,
        *,
        ordered: bool = False,
    ) -> None:
        self.scaling = moments.scaling(standardize=standardize)
        self._penalties, self._ordered = penalties, ordered
        self._shape = (len(class_weights), len(self.scaling.mean) + 1)
        self._ridges = [np.append(np.full(self._shape[1] - 1, l2), 0.0) for l2 in penalties]
        self._whiteners: list[Whiten] = [np.copy] * len(penalties)
        self._centre = np.zeros(len(self.scaling.mean))
        if moments.scatter:
            shares, means, second = moments.scatter.scaled(self.scaling, class_weights)
            self._centre = shares @ means
            self._take_second_moments(second)

    def _take_second_moments(self, second: Array) -> None:
        self._whiteners = whiteners(second, self._centre, self._penalties)

    def _whitener(self, candidate: int, point: Array, value: float) -> Whiten:
        """For the step from that candidate's best point, whose objective is `value`."""
        return self._whiteners[candidate]

    def start(self) -> Candidates:
        return Candidates(searches=(Search(trial=np.zeros(self._shape)),) * len(self._ridges))

    def trials(self, candidates: Candidates) -> tuple[Head, ...]:
        """The heads to evaluate next, on raw features."""
        return tuple(self.scaling.fold(head_at(search.trial)) for search in candidates.searches)

    def advance(self, candidates: Candidates, probed: Probed) -> Candidates:
        summed, scaling = probed.gradients, self.scaling
        assert summed is not None
        searches, grids = [], []
        for i, search in enumerate(candidates.searches):
            weight = (summed.weight[i] - np.outer(summed.bias[i], scaling.mean)) / scaling.scale
            ridge = self._ridges[i] * search.trial
            gradient = np.column_stack([weight, summed.bias[i]]) / summed.mass + ridge
            value = float(summed.losses[i] / summed.mass + np.vdot(ridge, search.trial) / 2)
            grids.append(probed.grids[i] if search.improves(value) else candidates.grids[i])
            kept = None if search.improves(value) else search.best
            whiten = self._whitener(
                i, *((kept.point, kept.value) if kept else (search.trial, value))
            )
            if self._ordered:
                whiten = _in_order(whiten, self._shape[0], self._centre)
            searches.append(search.advance(value, gradient, whiten))
        return Candidates(searches=tuple(searches), grids=tuple(grids))


def _in_order(whiten: Whiten, grades: int, centre: Array) -> Whiten:
    """Every step is made of these results, so the search never leaves the ordered heads."""

    def projected(rows: Array) -> Array:
        steps = whiten(rows)
        weight = np.vstack(
            [in_grade_order(w) for w in np.split(steps[:, :-1], len(rows) // grades)]
        )
        return np.column_stack([weight, steps[:, -1] + (steps[:, :-1] - weight) @ centre])

    return projected


def head_at(point: Array) -> Head:
    return Head(weight=point[:, :-1], bias=point[:, -1].copy())


def fit_alone(
    train: Examples, val: Examples, recipe: Recipe, point: OperatingPoint | None = None
) -> tuple[Head, float | None]:
    """What `exact` gives for this one site: a head on raw features, and its threshold."""
    counts = np.bincount(train.labels, minlength=len(recipe.classes))
    weights = class_weights(counts, balance=recipe.balance)
    moments, ordered = moments_of(train, weights), are_ordered(recipe.classes)
    regression = Regression(moments, weights, recipe.l2, recipe.standardize, ordered=ordered)
    candidates = regression.start()
    kind = np.float32 if len(train) >= _MANY_ROWS else np.float64
    for _ in range(WHITENED_ROUNDS):
        probed = probe(regression.trials(candidates), train, val, weights, kind)
        candidates = regression.advance(candidates, probed)
        if candidates.converged:
            break
    chosen, best = candidates.choice()
    temperature, _ = candidates.grids[chosen].best()
    head = calibrated(regression.scaling.fold(head_at(best.point)), temperature, weights)
    if len(recipe.classes) > 2 and not (point and point.rule):
        return head, None
    scores = referral_tally(head.logits(val.rows), val.labels, recipe.classes).by_class[1]
    return head, chosen_threshold(scores, point)
