"""Accuracy on the real sample. These runs use the product's sites and coordinator, without Ray."""

import pandas as pd
import pytest

from fedretina.settings.presets import PRESETS
from local import federate, metrics

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("strategy", "partition"), [("fedprox", "shards:2"), ("fedavg", "iid")])
def test_the_papers_recipe_learns_once_standardised(
    sample_data, tmp_path, cli, strategy, partition
):
    changes = {"standardize": True, "strategy": strategy, "partition": partition}
    run = federate(tmp_path, [sample_data / "kermany"], **PRESETS["oct-paper"] | changes)
    test = metrics(run)["test"]
    assert (test["n"], metrics(run)["synthetic"]) == (395, False)
    assert test["accuracy"] >= 0.83

    scans = sample_data / "kermany/test"
    assert cli("predict", run, scans, "--answer-all", "--out", tmp_path / "p.csv")[0] == 0
    rows = pd.read_csv(tmp_path / "p.csv")
    assert (rows.path.str.split("/").str[-2] == rows.prediction).mean() == test["accuracy"]


def test_the_defaults_lose_nothing_to_label_skew(sample_data, tmp_path):
    options = {"partition": "shards:2", "alone": False}
    runs = [federate(tmp_path, [sample_data / "kermany"], seed=s, **options) for s in (1, 2, 3)]
    mean = pd.DataFrame([metrics(run)["test"] for run in runs]).mean(numeric_only=True)
    assert mean.accuracy >= 0.86
    assert mean.balanced_accuracy >= 0.76
    assert mean.ece_sweep <= 0.06
    assert max(metrics(run)["exchanges"] for run in runs) <= 20


def test_the_default_head_finds_referable_retinopathy(sample_data, tmp_path, cli):
    assert cli("train", sample_data / "idrid", "--task", "dr", "--out", tmp_path / "run")[0] == 0
    test = metrics(tmp_path / "run")["test"]
    assert test["n"] == 103
    assert test["auc"] >= 0.86
