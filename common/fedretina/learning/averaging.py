"""The average of the sites' models, as a sum."""

from typing import Self

import numpy as np

from fedretina.core.records import Sums, Tensors
from fedretina.learning.local import LocalResult
from fedretina.learning.scope import RUNNING_MEAN, RUNNING_VARIANCE


class Update(Sums):
    """What the sites' local steps gave. Each site's parameters are multiplied by its weight."""

    weight: float
    parameters: Tensors
    control_change: Tensors | None
    images: int
    loss: float

    @classmethod
    def of(cls, result: LocalResult, weight: float) -> Self:
        values = {name: each.astype(np.float64) for name, each in result.parameters.items()}
        for variance, mean in _batchnorm_statistics(values):
            values[variance] += values[mean] ** 2
        return cls(
            weight=weight,
            parameters={name: weight * each for name, each in values.items()},
            control_change=result.control_change,
            images=result.images,
            loss=result.images * result.mean_loss,
        )

    def mean(self, like: Tensors) -> Tensors:
        """BatchNorm's variances gain the spread between the sites' means, as pooled data's do."""
        values = {name: each / self.weight for name, each in self.parameters.items()}
        for variance, mean in _batchnorm_statistics(values):
            values[variance] -= values[mean] ** 2
        return {name: values[name].astype(each.dtype) for name, each in like.items()}


def _batchnorm_statistics(tensors: Tensors) -> list[tuple[str, str]]:
    variances = [name for name in tensors if name.endswith(RUNNING_VARIANCE)]
    return [(name, name.removesuffix(RUNNING_VARIANCE) + RUNNING_MEAN) for name in variances]
