import numpy as np

from fedretina_client import memories
from fedretina_server.strategies import fedavg, scaffold
from local import federate, head

QUICK = {"features": "final", "alone": False, "calibrate": False, "batch_size": 16}


def test_the_first_round_is_unweighted_fedavg(oct_sites, tmp_path, monkeypatch):
    corrected = head(federate(tmp_path, oct_sites, strategy="scaffold", rounds=1, **QUICK))
    assert not np.allclose(
        head(federate(tmp_path, oct_sites, strategy="fedavg", rounds=1, **QUICK)), corrected
    )

    def plain_mean(models, _):
        return {name: np.mean([model[name] for model in models], axis=0) for name in models[0]}

    monkeypatch.setattr(fedavg, "weighted_mean", plain_mean)
    unweighted = head(federate(tmp_path, oct_sites, strategy="fedavg", rounds=1, **QUICK))
    np.testing.assert_allclose(corrected, unweighted, atol=1e-12)


def test_the_servers_variate_is_the_mean_of_those_on_the_sites_disks(
    oct_sites, tmp_path, monkeypatch
):
    latest, gaps = {}, []
    remember, aggregate = memories.remember, scaffold.Scaffold.aggregate

    def remembered(folder, number, *arguments, **keep):
        remember(folder, number, *arguments, **keep)
        latest[folder] = number
        assert len(list(folder.glob("memory-*"))) <= 2

    def aggregated(self, *arguments):
        shared = aggregate(self, *arguments)
        kept = [memories.recall(*each).control["head.weight"] for each in latest.items()]
        server = self.state["head.weight"]
        gaps.append(np.abs(server - sum(kept) / 3).max() / np.abs(server).max())
        return shared

    monkeypatch.setattr(memories, "remember", remembered)
    monkeypatch.setattr(scaffold.Scaffold, "aggregate", aggregated)
    federate(tmp_path, oct_sites, strategy="scaffold", rounds=7, fraction=0.67, **QUICK)
    assert len(gaps) == 7
    assert max(gaps) < 1e-12
