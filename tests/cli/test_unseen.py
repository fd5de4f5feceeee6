"""`evaluate` and `robustness` on a model's own images, saved again."""

import shutil

import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image

from fedretina.synthetic.fundus_folder import write_fundus_folder
from local import federate, metrics
from random_models import random_classifier


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on `camera` beside it. In `stripped`, the photographs lost their EXIF turn."""
    root, exif = tmp_path_factory.mktemp("unseen"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_fundus_folder(root / "drawn", 10, seed=1, referable_share=0.5)
    for name, options in (("camera", {"exif": exif}), ("stripped", {})):
        for path in shutil.copytree(root / "drawn", root / name).rglob("*.jp*g"):
            Image.open(path).copy().save(path, **options)
    torch.save(random_classifier("test_resnet", 0).state_dict(), root / "random.pt")
    tiny = {"model": "test_resnet", "weights": root / "random.pt", "precision": "float32"}
    options = {"task": "dr", "clients": 1, "strategy": "oneshot", "test_fraction": 0.3}
    return federate(root, [root / "camera"], **tiny, **options)


@pytest.mark.parametrize(
    ("command", "model"), [("evaluate", "model.safetensors"), ("robustness", "")]
)
def test_only_the_runs_test_patients_are_scored(cli, run, tmp_path, command, model):
    assert cli(command, run / model, run.parent / "stripped", "--out", tmp_path / "out")[0] == 0
    result, held_out = metrics(tmp_path / "out"), metrics(run)["test"]["n"]
    assert result["test"]["n"] == held_out
    note = f"{20 - held_out} images were left out, because the model was fitted on the same"
    assert any(note in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("name", "added"),
    [("split", ["eye", "signature"]), ("predictions", ["patient", "eye", "site"])],
)
def test_patient_and_eye_follow_the_released_columns(run, name, added):
    rows = pd.read_csv(run / f"{name}.csv")
    assert list(rows)[-1 - len(added) :] == ["format", *added]
    assert {f"/{row.patient}_{row.eye}." in row.path for row in rows.itertuples()} == {True}
