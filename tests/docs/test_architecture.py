"""The files of docs/architecture.md, each added to the product as that page says."""

import re
import tomllib
from unittest import mock

import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

from deployed import Deployment, assert_same_model
from fedretina.core.plugins import load_plugins
from fedretina.data.manifest import labels_of
from fedretina.features.cache import samples_of
from fedretina.protocol.request import REQUESTS
from fedretina.results.model_file import open_model
from fedretina.settings.run import compose
from fedretina.settings.strategies import STRATEGIES
from fedretina.settings.tasks import TASKS
from fedretina_client.prepared import cache_for
from fedretina_server import strategy
from fedretina_simulation.sites import federated_sites, pooled
from guide import documented
from local import federate, head, metrics

QUICK = {"features": "final", "alone": False, "calibrate": False}


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    def plug_in(*names):
        for name in names:
            (tmp_path / name).write_text(documented(name))
        monkeypatch.setenv("FEDRETINA_PLUGINS", ":".join(str(tmp_path / name) for name in names))
        load_plugins()

    strategy.strategy_named("exact")
    with (
        mock.patch.dict(STRATEGIES),
        mock.patch.dict(strategy._CLASSES),
        mock.patch.dict(REQUESTS),
        mock.patch.dict(TASKS),
    ):
        yield plug_in


def test_a_strategy_is_one_file(plug_in, oct_sites, tmp_path):
    plug_in("momentum.py")
    options = QUICK | {"standardize": False, "val_fraction": 0}
    first, second = (
        head(federate(tmp_path, oct_sites, strategy="fedavg", rounds=n, **options)) for n in (1, 2)
    )
    run = federate(tmp_path, oct_sites, strategy="momentum", rounds=2, **options)
    # From zeros, the first round's step is its model.
    np.testing.assert_allclose(head(run), second + first / 2, atol=1e-12)
    written = tomllib.loads((run / "config.toml").read_text())
    assert ("lr" in written, "mu" in written) == (True, False)


def test_a_request_is_one_file(plug_in, oct_sites, resnet18, tmp_path):
    plug_in("nearest_mean.py")
    run = federate(tmp_path, oct_sites, strategy="nearest-mean", **QUICK)
    settings = compose({"data": oct_sites})
    train = pooled(federated_sites(settings)).of_split("train")
    rows = cache_for(resnet18, settings).rows(samples_of([e.picture for e in train]), "final")
    features = rows.take(slice(None)).astype(float)
    reference = NearestCentroid().fit(features, labels_of(train))
    np.testing.assert_allclose(head(run), reference.centroids_, atol=1e-12)
    assert (open_model(run).head.logits(rows).argmax(axis=1) == reference.predict(features)).all()


@pytest.mark.slow
def test_a_task_a_strategy_and_a_request_from_plugins_work_in_a_deployment(
    plug_in, oct_sites, oct_run, tmp_path, cli
):
    plug_in("wet.py", "nearest_mean.py")
    options = {"task": "wet", "strategy": "nearest-mean"}
    with Deployment(tmp_path) as federation:
        site = federation.init_site("east", oct_sites[0], tasks="wet", strategies="nearest-mean")
        federation.site_up("east")
        federation.up()
        flags = [f"--{name}={value}" for name, value in options.items()]
        status, output = federation.run("train", *flags, "--out", "run")
        assert status == 0, output
        assert len(federation.requests("east", "SumByClass")) == 1
    assert metrics(tmp_path / "run")["classes"] == ["dry", "wet"]
    local = federate(tmp_path, oct_sites[:1], clients=1, min_patients=5, **options)
    assert_same_model(tmp_path / "run", local)
    shown = cli("site", "preview", "--folder", site.path)[1]
    assert re.search(
        r"ClassSums.*\n.*only the sum.*\n.*\n +totals +2 × 1,664 numbers +each feature", shown
    )
