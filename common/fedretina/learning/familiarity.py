"""How far a picture's features lie from those that a model was trained on."""

from typing import Self

import numpy as np

from fedretina.core.records import Array, Record, Tensors
from fedretina.core.rows import Rows
from fedretina.core.seeding import generator
from fedretina.learning.examples import Examples
from fedretina.learning.moments import Moments

PREFIX = "familiar."
# The upper edges of the bins in which sites count distances. The last bin has none.
DISTANCES = 2.0 ** (np.arange(-64, 193) / 16)

_SHRINKAGE = 0.3
# Everyone receives the model, and as many directions as images would span the images themselves.
_MOST_DIRECTIONS, _IMAGES_PER_DIRECTION = 64, 8
_POWER_ITERATIONS = 8
_FAMILIAR_SHARE = 0.99
# The farthest of fewer would be passed by more than one in twenty familiar pictures.
_FEWEST_PATIENTS = 19


class Familiarity(Record):
    """A Gaussian over standardised features: a few main directions, and one variance elsewhere."""

    mean: Array
    scale: Array
    directions: Array
    # Along each direction and, last, along any other.
    variances: Array
    # The distance past which a picture is unfamiliar.
    limit: float = np.inf

    @classmethod
    def fitted(cls, moments: Moments, class_weights: Array) -> Self:
        """Without second moments, the features count as independent."""
        scaling = moments.scaling(standardize=True)
        mean, width = scaling.mean, len(scaling.mean)
        directions, variances = np.empty((0, width)), np.ones(1)
        if moments.scatter:
            shares, means, second = moments.scatter.scaled(scaling, class_weights)
            centre = shares @ means
            mean, covariance = mean + centre * scaling.scale, second - np.outer(centre, centre)
            count = min(
                _MOST_DIRECTIONS, moments.features.count // _IMAGES_PER_DIRECTION, width // 2
            )
            main, directions = _main_directions(covariance, count)
            variances = np.append(main, (covariance.trace() - main.sum()) / (width - count))
        return cls(
            mean=mean,
            scale=scaling.scale,
            directions=directions.astype(np.float32),
            variances=(1 - _SHRINKAGE) * variances + _SHRINKAGE,
        )

    @classmethod
    def of(cls, tensors: Tensors) -> Self | None:
        own = {k.removeprefix(PREFIX): v for k, v in tensors.items() if k.startswith(PREFIX)}
        return cls.model_validate(own | {"limit": own["limit"].item()}) if own else None

    def tensors(self) -> Tensors:
        return {PREFIX + name: np.atleast_1d(values) for name, values in self}

    def distances(self, rows: Rows) -> Array:
        """Squared Mahalanobis distances, divided by the number of features."""
        distances = np.empty(len(rows))
        main, other = self.variances[:-1], self.variances[-1]
        for part, features in rows.chunks():
            scaled = (features - self.mean) / self.scale
            along = (scaled @ self.directions.T) ** 2
            distances[part] = along @ (1 / main - 1 / other) + (scaled**2).sum(axis=1) / other
        return distances / rows.width

    def counted(self, examples: Examples) -> Array:
        """Patients by distance. Each counts once, shared among the patient's images."""
        assert examples.patients is not None
        _, index, images = np.unique(examples.patients, return_inverse=True, return_counts=True)
        bins = np.searchsorted(DISTANCES[:-1], self.distances(examples.rows))
        return np.bincount(bins, 1 / images[index], len(DISTANCES)).astype(np.float64)

    def limited(self, patients: Array) -> Self | None:
        """With its limit, from validation patients by distance; None if they are too few."""
        below = patients.cumsum().round(9)
        if below[-1] < _FEWEST_PATIENTS:
            return None
        return self.replace(
            limit=float(DISTANCES[np.searchsorted(below, _FAMILIAR_SHARE * below[-1])])
        )


def _main_directions(covariance: Array, count: int) -> tuple[Array, Array]:
    """The largest variances and their directions. A full decomposition could take minutes."""
    width = len(covariance)
    basis = generator("familiarity").normal(size=(width, min(2 * count, width)))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(covariance @ basis).Q
    variances, turn = np.linalg.eigh(basis.T @ covariance @ basis)
    largest = np.argsort(-variances)[:count]
    return np.maximum(variances[largest], 0), (basis @ turn[:, largest]).T
