"""FedAvg (McMahan et al., 2017), and FedProx (Li et al., 2020), which adds one term to it."""

from fedretina.learning.local import LocalPlan
from fedretina_server.rounds import RoundStrategy
from fedretina_server.strategy import strategy
from fedretina_server.training import Training


@strategy("fedavg")
class FedAvg(RoundStrategy):
    """The new model is the sites' models, averaged by their numbers of images."""


@strategy("fedprox")
class FedProx(FedAvg):
    """FedAvg, with each site minimising its loss plus (μ/2)·‖local − shared‖²."""

    def plan(self, training: Training) -> LocalPlan:
        return super().plan(training).replace(mu=training.settings.mu)
