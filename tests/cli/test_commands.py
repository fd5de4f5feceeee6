import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fedretina.results.documents import read_rounds
from local import head, metrics


def test_a_run_folder_is_whole_and_labelled_synthetic(oct_run):
    assert {"config.toml", "metrics.json", "model.safetensors", "rounds.jsonl"} <= {
        path.name for path in oct_run.iterdir()
    }
    result, split = metrics(oct_run), pd.read_csv(oct_run / "split.csv")
    assert result["synthetic"]
    assert "synthetic" in result["warnings"][0]
    assert result["test"]["n"] == (split.split == "test").sum()
    assert split.groupby("patient").split.nunique().max() == 1
    assert all(record["bytes_received"] > 0 for record in read_rounds(oct_run))


def test_a_runs_config_repeats_it(cli, oct_sites, tmp_path):
    options = ["--preset", "oct-paper", "--epochs", 4, "--seed", 5, "--balance"]
    assert cli("train", *oct_sites, *options, "--out", tmp_path / "a")[0] == 0
    assert cli("train", "--config", tmp_path / "a/config.toml", "--out", tmp_path / "b")[0] == 0
    assert np.array_equal(head(tmp_path / "a"), head(tmp_path / "b"))
    assert len(read_rounds(tmp_path / "b")) == 4


def test_the_model_file_alone_predicts_as_the_run_did(cli, oct_run, tmp_path, empty_cache):
    expected = pd.read_csv(oct_run / "predictions.csv")
    model = shutil.copy(oct_run / "model.safetensors", tmp_path)
    assert cli("predict", model, *expected.path, "--out", tmp_path / "p.csv")[0] == 0
    got = pd.read_csv(tmp_path / "p.csv")
    assert list(got) == ["path", "prediction", "p_CNV", "p_DME", "p_DRUSEN", "p_NORMAL"]
    pd.testing.assert_frame_equal(got, expected[list(got)])
    accuracy = (got.prediction == expected.label).mean()
    assert accuracy == pytest.approx(metrics(oct_run)["test"]["accuracy"])


def test_evaluate_leaves_out_what_the_model_was_fitted_on(cli, oct_run, oct_sites, tmp_path):
    status, _, errors = cli("evaluate", oct_run, *oct_sites, "--out", tmp_path / "e")
    fitted = (pd.read_csv(oct_run / "split.csv").split != "test").sum()
    result = metrics(tmp_path / "e")
    assert (status, result["left_out"], list(result["sites"])) == (
        0,
        fitted,
        ["east", "north", "west"],
    )
    assert "were left out" in errors
    for key in ("n", "accuracy", "auc", "ece_sweep"):
        assert result["test"][key] == pytest.approx(metrics(oct_run)["test"][key])


def test_classes_replace_the_tasks(cli, oct_sites, tmp_path):
    options = ["--classes", "healthy,sick", "--label-map", "NORMAL=healthy,CNV=sick,DME=,DRUSEN="]
    assert cli("train", *oct_sites, *options, "--out", tmp_path / "run")[0] == 0
    assert metrics(tmp_path / "run")["classes"] == ["healthy", "sick"]
    assert set(pd.read_csv(tmp_path / "run/split.csv").label) == {"healthy", "sick"}


def assert_refused(result, *words):
    status, output, errors = result
    assert (status, output, errors.count("Error:")) == (2, "", 1)
    assert "Traceback" not in errors
    assert all(word in errors for word in words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--strategy", "fedbest"], ["--strategy", "fedbest", "fedprox"]),
        (["--preset", "paper"], ["--preset", "oct-paper"]),
        (["--clients", 500], ["--clients", "fewer"]),
        (["--weights", "nowhere.pth"], ["nowhere.pth"]),
        (["--classes", "CNV,NORMAL"], ["'DME'", "--label-map"]),
    ],
)
def test_bad_options_give_one_message_and_status_2(cli, oct_sites, tmp_path, options, words):
    assert_refused(cli("simulate", oct_sites[0], *options, "--out", tmp_path / "run"), *words)
    assert list(tmp_path.iterdir()) == []


def test_a_missing_folder_is_named_as_text(cli, tmp_path):
    result = cli("simulate", tmp_path / "[red]\x1b[2J", "--out", tmp_path / "run")
    assert_refused(result, "[red]\\x1b[2J does not exist")


def test_a_damaged_image_is_named(cli, oct_sites, tmp_path):
    data = shutil.copytree(oct_sites[2], tmp_path / "data")
    (data / "CNV/CNV-1-1.jpeg").write_bytes(next(data.glob("CNV/*")).read_bytes()[:2000])
    assert_refused(cli("simulate", data, "--out", tmp_path / "run"), "CNV-1-1.jpeg", "truncated")


def test_weights_that_cannot_be_fetched_name_the_remedy(oct_sites, tmp_path, empty_cache):
    offline = os.environ | {
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
    }
    command = [
        sys.executable,
        "-m",
        "fedretina_cli",
        "train",
        oct_sites[0],
        "--out",
        tmp_path / "r",
    ]
    ended = subprocess.run(command, env=offline, capture_output=True, text=True, check=False)
    assert_refused((ended.returncode, ended.stdout, ended.stderr), "fetch weights", "--weights")


def test_fetched_weights_serve_as_the_published_ones(cli, oct_run, oct_sites, tmp_path):
    assert cli("fetch", "weights", "resnet18", "--out", tmp_path / "w")[0] == 0
    assert cli("train", *oct_sites, "--weights", tmp_path / "w", "--out", tmp_path / "r")[0] == 0
    assert np.array_equal(head(tmp_path / "r"), head(oct_run))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fedretina_cli", "simulate", "--help"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "flwr"}
