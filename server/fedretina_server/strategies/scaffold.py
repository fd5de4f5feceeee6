"""SCAFFOLD (Karimireddy et al., 2020), with option II for the sites' variates."""

from collections.abc import Mapping

import numpy as np

from fedretina.core.records import Tensors
from fedretina.learning.local import LocalPlan, LocalResult
from fedretina.learning.scope import is_statistic
from fedretina_server.rounds import RoundStrategy
from fedretina_server.sites import total
from fedretina_server.strategies.fedavg import weighted_mean
from fedretina_server.training import Training


class Scaffold(RoundStrategy):
    """Corrects each local step for the site's drift. `state` is the mean of all sites' variates."""

    def begin(self, training: Training, shared: Tensors) -> None:
        self._sites = sum(bool(census.train.any()) for census in training.census.values())
        self.state = {k: np.zeros_like(v) for k, v in shared.items() if not is_statistic(k)}

    def plan(self, training: Training) -> LocalPlan:
        return super().plan(training).replace(control=self.state)

    def aggregate(self, shared: Tensors, results: Mapping[str, LocalResult]) -> Tensors:
        changes = [result.control_change or {} for result in results.values()]
        self.state = {
            name: control + total(change[name] for change in changes) / self._sites
            for name, control in self.state.items()
        }
        return weighted_mean([result.parameters for result in results.values()], [1] * len(results))
