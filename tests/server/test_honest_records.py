"""What a run says of itself is what it did."""

import tomllib

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score, recall_score

from fedretina.api import RunError, load_model
from local import federate, head, metrics

QUICK = {"features": "final", "alone": False}


def config(run):
    return tomllib.loads((run / "config.toml").read_text())


def said(run, words):
    return [warning for warning in metrics(run)["warnings"] if words in warning]


def test_validation_figures_are_those_at_the_models_threshold(fundus_sites, tmp_path):
    run = federate(tmp_path, fundus_sites, task="dr", val_fraction=0.4, **QUICK)
    model, split = load_model(run), pd.read_csv(run / "split.csv").query("split == 'val'")
    table = model.predict(*split.path)
    truth, called = (split.label == "referable").to_numpy(), table.prediction == "referable"
    assert (called != (table.p_referable >= 0.5)).any()
    expected = {
        "sensitivity": recall_score(truth, called),
        "specificity": recall_score(truth, called, pos_label=False),
        "accuracy": accuracy_score(truth, called),
        "balanced_accuracy": balanced_accuracy_score(truth, called),
    }
    assert {key: metrics(run)["validation"][key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "used", "unused"),
    [
        ({"strategy": "exact"}, "l2 rounds", "optimizer lr mu shrinkage fraction batch-size start"),
        ({"strategy": "oneshot"}, "shrinkage", "l2 rounds lr"),
        ({"strategy": "oneshot", "alone": True}, "shrinkage l2", "rounds lr"),
        ({"strategy": "fedavg"}, "lr optimizer rounds pooling", "mu l2 micro-batch second-moments"),
        ({"strategy": "fedprox", "start": "exact"}, "mu l2 second-moments", "shrinkage partition"),
        ({"strategy": "fedretina_simulation.api:FedProx"}, "mu", "l2"),
        ({"strategy": "fedretina_simulation.api:FedAvg"}, "lr", "mu"),
    ],
)
def test_the_settings_hold_what_was_used_and_repeat_the_run(
    oct_sites, tmp_path, options, used, unused
):
    rounds = {} if options["strategy"] == "oneshot" else {"rounds": 2}
    run = federate(tmp_path, oct_sites, **QUICK | rounds | options)
    written = config(run)
    assert set(used.split()) <= written.keys()
    assert not set(unused.split()) & written.keys()
    assert not said(run, "no effect")
    again = {k.replace("-", "_"): v for k, v in written.items() if k not in ("format", "data")}
    assert np.array_equal(head(federate(tmp_path, oct_sites, **again)), head(run))


def test_an_option_without_effect_is_named(oct_sites, tmp_path):
    run = federate(tmp_path, oct_sites, rounds=2, lr=0.5, mu=3, optimizer="adam", **QUICK)
    assert said(run, "--lr, --mu, --optimizer had no effect on this run of exact")


def test_a_model_that_pools_for_itself_records_no_pooling(cli, oct_sites, tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_byobnet").state_dict(), tmp_path / "own.pt")
    options = ["--model", "test_byobnet", "--weights", tmp_path / "own.pt", "--features", "final"]
    status, _, errors = cli("train", oct_sites[2], *options, "--out", tmp_path / "run")
    assert status == 0
    assert "--features had no effect" in errors
    assert not {"pooling", "features"} & config(tmp_path / "run").keys()
    assert "centre" not in (tmp_path / "run/report.html").read_text().partition("Model card")[2]


@pytest.mark.parametrize("name", ["", "model.safetensors"])
def test_weights_from_a_run_say_that_the_head_is_left_out(oct_run, oct_sites, tmp_path, name):
    run = federate(tmp_path, oct_sites, weights=oct_run / name, rounds=1, **QUICK)
    assert said(run, "its head was left out")
    assert not said(oct_run, "head was left out")


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox", "scaffold"])
def test_a_run_that_diverges_says_so_and_leaves_no_model(oct_sites, tmp_path, strategy):
    options = QUICK | {"strategy": strategy, "lr": 1e30, "rounds": 8, "out": tmp_path / "run"}
    with pytest.raises(RunError, match=r"^Training diverged: .* lower --lr, which was 1e\+30"):
        federate(tmp_path, oct_sites, **options)
    assert not (tmp_path / "run").exists()


def test_rounds_that_diverge_from_a_sound_start_are_named(oct_sites, tmp_path):
    options = {"strategy": "fedavg", "start": "exact", "lr": 1e9, "rounds": 2}
    run = federate(tmp_path, oct_sites, **QUICK | options)
    assert said(run, "Training diverged in round 1")
    assert metrics(run)["chosen"]["round"] == 0


def test_a_run_without_test_images_says_why(oct_sites, tmp_path):
    run = federate(tmp_path, oct_sites, test_fraction=0, rounds=1, **QUICK)
    assert said(run, "--test-fraction")
