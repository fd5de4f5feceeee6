"""FedAvg (McMahan et al., 2017)."""

from collections.abc import Mapping, Sequence

from fedretina.core.records import Array, Tensors
from fedretina.learning.local import LocalResult
from fedretina.learning.scope import RUNNING_MEAN, RUNNING_VARIANCE
from fedretina_server.rounds import RoundStrategy
from fedretina_server.sites import total


class FedAvg(RoundStrategy):
    """The new model is the sites' models, averaged by their numbers of images."""

    def aggregate(self, shared: Tensors, results: Mapping[str, LocalResult]) -> Tensors:
        models = [result.parameters for result in results.values()]
        return weighted_mean(models, [result.images for result in results.values()])


def weighted_mean(models: Sequence[Tensors], weights: Sequence[float]) -> Tensors:
    """BatchNorm's variances also gain the spread between the sites' means, as pooled data's do."""
    shares = [weight / sum(weights) for weight in weights]

    def mean(values: Sequence[Array]) -> Array:
        return total(share * value for share, value in zip(shares, values, strict=True))

    averaged = {name: mean([model[name] for model in models]) for name in models[0]}
    for name in averaged:
        if name.endswith(RUNNING_VARIANCE):
            centre = name.removesuffix(RUNNING_VARIANCE) + RUNNING_MEAN
            averaged[name] += mean([(model[centre] - averaged[centre]) ** 2 for model in models])
    return averaged
