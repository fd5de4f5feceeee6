"""Accuracy on the real sample. These runs use the product's sites and coordinator, without Ray."""

import pandas as pd
import pytest

from fedretina.settings.presets import PRESETS
from local import federate, metrics


@pytest.mark.parametrize(("strategy", "partition"), [("fedprox", "shards:2"), ("fedavg", "iid")])
def test_the_papers_recipe_learns_once_standardised(
    sample_data, tmp_path, cli, strategy, partition
):
    changes = {"standardize": True, "strategy": strategy, "partition": partition}
    run = federate(tmp_path, [sample_data / "kermany"], **PRESETS["oct-paper"] | changes)
    test = metrics(run)["test"]
    assert (test["n"], metrics(run)["synthetic"]) == (395, False)
    assert test["accuracy"] >= 0.83

    assert cli("predict", run, sample_data / "kermany/test", "--out", tmp_path / "p.csv")[0] == 0
    rows = pd.read_csv(tmp_path / "p.csv")
    assert (rows.path.str.split("/").str[-2] == rows.prediction).mean() == test["accuracy"]
