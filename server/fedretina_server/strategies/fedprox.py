"""FedProx (Li et al., 2020)."""

from fedretina.learning.local import LocalPlan
from fedretina_server.strategies.fedavg import FedAvg
from fedretina_server.training import Training


class FedProx(FedAvg):
    """FedAvg, with each site minimising its loss plus (μ/2)·‖local − shared‖²."""

    def plan(self, training: Training) -> LocalPlan:
        return super().plan(training).replace(mu=training.settings.mu)
