"""Class-weighted logistic regression from summed gradients: the `exact` head.

Each candidate minimises  mean weighted cross-entropy + (λ/2)·‖weight‖²  on scaled features.
A point of the search is a head's weight matrix with the bias as its last column.
"""

from collections.abc import Sequence

import numpy as np

from fedretina.learning.head import Head
from fedretina.learning.lbfgs import Evaluated, Search
from fedretina.learning.moments import Moments
from fedretina.learning.probing import Probed
from fedretina.learning.temperature import LossGrid, best_candidate
from fedretina.learning.whitening import Whiten, whiteners
from fedretina.records import Array, Record

WHITENED_ROUNDS = 14
UNWHITENED_ROUNDS = 60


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
        self, moments: Moments, class_weights: Array, penalties: Sequence[float], standardize: bool
    ) -> None:
        self.scaling = moments.scaling(standardize=standardize)
        self._shape = (len(class_weights), len(self.scaling.mean) + 1)
        self._ridges = [np.append(np.full(self._shape[1] - 1, l2), 0.0) for l2 in penalties]
        self._whiteners: list[Whiten] = [np.copy] * len(penalties)
        if moments.scatter:
            shares, means, second = moments.scatter.scaled(self.scaling, class_weights)
            self._whiteners = whiteners(second, shares @ means, penalties)

    def start(self) -> Candidates:
        return Candidates(searches=(Search(trial=np.zeros(self._shape)),) * len(self._ridges))

    def trials(self, candidates: Candidates) -> tuple[Head, ...]:
        """The heads to evaluate next, on raw features."""
        return tuple(self.scaling.fold(head_at(search.trial)) for search in candidates.searches)

    def advance(self, candidates: Candidates, probed: Probed) -> Candidates:
        slopes, scaling = probed.slopes, self.scaling
        assert slopes is not None
        searches, grids = [], []
        for i, search in enumerate(candidates.searches):
            weight = (slopes.weight[i] - np.outer(slopes.bias[i], scaling.mean)) / scaling.scale
            ridge = self._ridges[i] * search.trial
            gradient = np.column_stack([weight, slopes.bias[i]]) / slopes.mass + ridge
            value = float(slopes.losses[i] / slopes.mass + np.vdot(ridge, search.trial) / 2)
            grids.append(probed.grids[i] if search.improves(value) else candidates.grids[i])
            searches.append(search.advance(value, gradient, self._whiteners[i]))
        return Candidates(searches=tuple(searches), grids=tuple(grids))


def head_at(point: Array) -> Head:
    return Head(weight=point[:, :-1], bias=point[:, -1].copy())
