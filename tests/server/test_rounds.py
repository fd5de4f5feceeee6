import dataclasses
from collections import Counter

import numpy as np
import pytest

from fedretina.core.errors import RunError
from fedretina.results.documents import read_rounds
from fedretina.settings.run import compose
from fedretina_server.rounds import sample_sites
from fedretina_simulation.sites import federated_sites
from local import federate, head, metrics
from made_up import weighted_mean

NAMES = [f"site-{number}" for number in range(10)]


def test_the_average_is_weighted_by_images():
    models = [{"w": np.array([1.0, 0.0])}, {"w": np.array([5.0, 4.0])}]
    np.testing.assert_allclose(weighted_mean(models, [3, 1])["w"], [2, 1])


def test_sampling_is_uniform_and_depends_on_names_not_their_order():
    draws = [sample_sites(NAMES, 0.5, 1, number) for number in range(1000)]
    assert {len(set(draw)) for draw in draws} == {5}
    assert all(430 < count < 570 for count in Counter(np.concatenate(draws)).values())
    assert sample_sites(NAMES[::-1], 0.5, 1, 7) == draws[7]
    assert len(sample_sites(NAMES, 0.001, 1, 1)) == 1


def test_fedprox_is_fedavg_exactly_when_mu_is_zero(oct_sites, tmp_path):
    def run(**options):
        return head(federate(tmp_path, oct_sites, rounds=3, **options))

    fedavg = run(strategy="fedavg")
    assert np.array_equal(run(strategy="fedprox", mu=0), fedavg)
    assert not np.allclose(run(strategy="fedprox", mu=5), fedavg)


def test_the_round_with_the_lowest_validation_loss_is_kept(oct_sites, tmp_path):
    options = {"strategy": "fedavg", "balance": False, "lr": 0.05}
    run = federate(tmp_path, oct_sites, rounds=40, **options)
    best = 1 + np.argmin([record["validation"]["loss"] for record in read_rounds(run)])
    assert metrics(run)["chosen"]["round"] == best < 40
    assert np.array_equal(head(run), head(federate(tmp_path, oct_sites, rounds=best, **options)))


def test_test_labels_do_not_touch_the_model(oct_sites, tmp_path):
    def relabelled(e):
        return dataclasses.replace(e, label=(e.label + 1) % 4) if e.split == "test" else e

    sites = {
        name: site.replace(entries=tuple(map(relabelled, site.entries)))
        for name, site in federated_sites(compose({"data": oct_sites})).items()
    }
    plain = federate(tmp_path, oct_sites, strategy="fedavg")
    changed = federate(tmp_path, oct_sites, strategy="fedavg", sites=sites)
    assert np.array_equal(head(plain), head(changed))
    assert metrics(plain)["test"]["accuracy"] > metrics(changed)["test"]["accuracy"]


def test_a_class_that_is_never_predicted_is_named(oct_sites, tmp_path):
    run = federate(tmp_path, oct_sites[2:], strategy="fedavg", clients=2, test_fraction=0.3)
    assert "The model never predicts DME, DRUSEN on the test images." in metrics(run)["warnings"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_divergence_is_an_error_not_a_model(oct_sites, tmp_path):
    with pytest.raises(RunError, match="lower --lr"):
        federate(tmp_path, oct_sites, strategy="fedprox", lr=1e200)
