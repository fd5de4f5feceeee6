"""Exported files in ONNX Runtime, against `predict` in float32."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm

from clinic_files import identify
from fedretina.imaging.preprocess import network_inputs
from fedretina.results.model_file import open_model
from fedretina.settings.pipeline import CLEAN
from fedretina.synthetic.fundus_folder import write_fundus_folder
from random_models import random_model


def exported_like_predict(cli, run, images, tmp_path):
    """Checks the probabilities, and gives the file's metadata."""
    file, csv = tmp_path / "out" / "model.onnx", tmp_path / "p.csv"
    assert cli("export", run, "--out", file)[::2] == (0, "")
    assert list(file.parent.iterdir()) == [file]
    assert str(Path(timm.__file__).parent).encode() not in file.read_bytes()
    pipeline = open_model(run).card.pipeline
    assert cli("predict", run, *images, "--precision", "float32", "--out", csv)[0] == 0
    table = pd.read_csv(csv)
    pictures = identify([Path(path) for path in table.path])
    pixels = np.stack([network_inputs(each, pipeline, [CLEAN])[0] for each in pictures])

    session = onnxruntime.InferenceSession(file)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    expected = table[[f"p_{name}" for name in about["classes"]]].to_numpy()
    assert np.ptp(expected, axis=0).max() > 1e-3
    for count in (1, len(pixels)):
        (found,) = session.run(["probabilities"], {"pictures": pixels[:count]})
        np.testing.assert_allclose(found, expected[:count], atol=1e-4)
    return about


def test_an_oct_head(cli, oct_run, oct_sites, tmp_path):
    about = exported_like_predict(cli, oct_run, sorted(oct_sites[0].glob("*/*"))[::7], tmp_path)
    assert (about["format"], about["task"], about["threshold"]) == (1, "oct", None)
    assert (about["preprocess"], about["size"], about["synthetic"]) == ("retina", [160, 320], True)


def test_a_fully_tuned_fundus_model(cli, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    write_fundus_folder(data, 20, seed=0, referable_share=0.5)
    options = ["--task", "dr", "--scope", "all", "--epochs", 1, "--val-fraction", 0.3]
    assert cli("train", data, *options, "--out", run)[0] == 0
    about = exported_like_predict(cli, run, sorted(data.glob("*.jpeg"))[:9], tmp_path)
    assert about["threshold"] == open_model(run).card.threshold
    assert "field of view" in about["steps"][0]


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("convnext_atto", "final"),
        ("swin_tiny_patch4_window7_224", "blocks"),
        ("mixer_s32_224", "blocks"),
        ("test_efficientnet", "final"),
    ],
)
@pytest.mark.slow
def test_other_families_with_random_weights(cli, oct_sites, tmp_path, name, features):
    random_model(tmp_path, name, pooling="centre", features=features)
    exported_like_predict(cli, tmp_path, sorted(oct_sites[0].glob("*/*"))[::25], tmp_path)


def test_refusals(cli, tmp_path, monkeypatch):
    random_model(tmp_path, "test_resnet")
    (tmp_path / "taken.onnx").write_text("mine")
    for out, message in [
        ("model.safetensors", "ends in .onnx"),
        ("taken.onnx", "--overwrite"),
        ("taken.onnx/inside.onnx", "Cannot write"),
    ]:
        status, _, errors = cli("export", tmp_path, "--out", tmp_path / out)
        assert (status, message in errors) == (2, True), errors
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, _, errors = cli("export", tmp_path, "--out", tmp_path / "new.onnx")
    assert (status, "pip install onnx onnxscript" in errors) == (2, True)
