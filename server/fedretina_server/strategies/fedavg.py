"""FedAvg (McMahan et al., 2017)."""

from collections.abc import Mapping, Sequence

from fedretina.learning.sgd import LocalResult
from fedretina.records import Tensors
from fedretina_server.federation import total
from fedretina_server.rounds import RoundStrategy


class FedAvg(RoundStrategy):
    """The new model is the sites' models, averaged by their numbers of images."""

    def aggregate(self, shared: Tensors, results: Mapping[str, LocalResult]) -> Tensors:
        models = [result.parameters for result in results.values()]
        return weighted_mean(models, [result.images for result in results.values()])


def weighted_mean(models: Sequence[Tensors], weights: Sequence[float]) -> Tensors:
    shares = [weight / sum(weights) for weight in weights]
    return {
        name: total(share * model[name] for share, model in zip(shares, models, strict=True))
        for name in models[0]
    }
