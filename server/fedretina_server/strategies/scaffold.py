"""SCAFFOLD (Karimireddy et al., 2020), with option II for the sites' variates."""

import numpy as np

from fedretina.core.records import Tensors
from fedretina.learning.averaging import Update
from fedretina.learning.local import LocalPlan
from fedretina.learning.scope import is_statistic
from fedretina_server.rounds import RoundStrategy
from fedretina_server.strategy import strategy
from fedretina_server.training import Training


@strategy("scaffold")
class Scaffold(RoundStrategy):
    """Corrects each local step for the site's drift. `state` is the mean of all sites' variates."""

    def begin(self, training: Training, shared: Tensors) -> None:
        self._sites = training.counts.training_sites
        self.state = {k: np.zeros_like(v) for k, v in shared.items() if not is_statistic(k)}

    def plan(self, training: Training) -> LocalPlan:
        return super().plan(training).replace(control=self.state)

    def combine(self, shared: Tensors, update: Update) -> Tensors:
        change = update.control_change or {}
        self.state = {k: c + change[k].astype(c.dtype) / self._sites for k, c in self.state.items()}
        return update.mean(shared)
