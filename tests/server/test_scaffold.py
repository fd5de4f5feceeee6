import numpy as np

from fedretina_client.site_run import RunAtSite
from fedretina_server.strategies import fedavg, scaffold
from local import federate, head

QUICK = {"features": "final", "alone": False, "calibrate": False, "batch_size": 16}


def test_the_first_round_is_unweighted_fedavg(oct_sites, tmp_path, monkeypatch):
    corrected = head(federate(tmp_path, oct_sites, strategy="scaffold", rounds=1, **QUICK))
    assert not np.allclose(
        head(federate(tmp_path, oct_sites, strategy="fedavg", rounds=1, **QUICK)), corrected
    )

    def plain_mean(self, shared, results):
        return {name: np.mean([r.parameters[name] for r in results.values()], 0) for name in shared}

    monkeypatch.setattr(fedavg.FedAvg, "aggregate", plain_mean)
    unweighted = head(federate(tmp_path, oct_sites, strategy="fedavg", rounds=1, **QUICK))
    np.testing.assert_allclose(corrected, unweighted, atol=1e-12)


def test_the_servers_variate_is_the_mean_of_those_on_the_sites_disks(
    oct_sites, tmp_path, monkeypatch
):
    latest, gaps = {}, []
    remember, aggregate = RunAtSite.remember, scaffold.Scaffold.combine

    def remembered(site, number, *arguments, **keep):
        remember(site, number, *arguments, **keep)
        latest[site.name] = site, number
        assert len(list(site.folder.glob("memory-*"))) <= 2

    def aggregated(self, *arguments):
        shared = aggregate(self, *arguments)
        kept = [site.recall(number).control["head.weight"] for site, number in latest.values()]
        server = self.state["head.weight"]
        gaps.append(np.abs(server - sum(kept) / 3).max() / np.abs(server).max())
        return shared

    monkeypatch.setattr(RunAtSite, "remember", remembered)
    monkeypatch.setattr(scaffold.Scaffold, "combine", aggregated)
    federate(tmp_path, oct_sites, strategy="scaffold", rounds=7, fraction=0.67, **QUICK)
    assert len(gaps) == 7
    assert max(gaps) < 1e-12
