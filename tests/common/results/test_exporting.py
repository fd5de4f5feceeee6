"""Exported files in ONNX Runtime, against `predict` in float32."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm

from clinic_files import identify
from fedretina import api
from fedretina.features.cache import FeatureCache, samples_of
from fedretina.imaging.preprocess import network_inputs
from fedretina.learning.familiarity import Familiarity
from fedretina.learning.model import logits_of, unfamiliar
from fedretina.results import exporting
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
        (found,) = session.run(None, {"pictures": pixels[:count]})
        np.testing.assert_allclose(found, expected[:count], atol=1e-4)
    return about


def test_an_oct_head(cli, oct_run, oct_sites, tmp_path):
    about = exported_like_predict(cli, oct_run, sorted(oct_sites[0].glob("*/*"))[::7], tmp_path)
    assert (about["format"], about["task"], about["threshold"]) == (1, "oct", None)
    assert (about["preprocess"], about["size"], about["synthetic"]) == ("retina", [160, 320], True)
    assert about["referable"] == ["CNV", "DME", "DRUSEN"]
    assert (about["decision"], about["operating_point"]) == ("Predict the likeliest class.", None)
    assert about["unfamiliar"] is None
    (call,) = re.findall(r"fedretina\.api\.(\w+)\(image, 'oct'\)", about["ungradable"])
    assert getattr(api, call)(np.zeros((99, 99), np.uint8), "oct") == "blank"


@pytest.mark.parametrize("directions", [0, 5])
def test_flags_add_an_output_that_marks_what_predict_does(
    cli, oct_sites, tmp_path, monkeypatch, directions
):
    plain = random_model(tmp_path, "test_resnet")
    pictures = identify(sorted(oct_sites[0].glob("*/*"))[:20])
    logits_of(plain, pictures, "cpu")
    rows = FeatureCache(plain.backbone, plain.card.pipeline).rows(samples_of(pictures), "blocks")
    features = rows.take(slice(None))
    familiarity = Familiarity(
        mean=features.mean(axis=0),
        scale=features.std(axis=0) + 1e-3,
        directions=np.linalg.svd(features).Vh[:directions],
        variances=np.arange(directions + 1.0, 0, -1),
    )
    limit = float(np.median(familiarity.distances(rows)))
    model = replace(plain, familiarity=familiarity.replace(limit=limit))
    status, _, errors = cli("export", tmp_path, "--flags", "--out", tmp_path / "a.onnx")
    assert (status, "Leave out --flags" in errors) == (2, True)

    monkeypatch.setattr(exporting, "open_model", lambda _: model)
    pixels = np.stack([network_inputs(each, model.card.pipeline, [CLEAN])[0] for each in pictures])
    assert cli("export", tmp_path, "--flags", "--out", tmp_path / "a.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    (flagged,) = session.run(["unfamiliar"], {"pictures": pixels})
    assert (list(flagged), flagged.sum()) == (list(unfamiliar(model, pictures)), 10)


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
