import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from clinic_files import identify
from fedretina.imaging.graham import graham
from fedretina.imaging.preprocess import network_inputs
from fedretina.learning.model import logits_by_view, logits_of
from fedretina.settings.pipeline import CLEAN, Pipeline, View
from fedretina.synthetic.fundus_folder import write_fundus_folder
from fedretina.synthetic.oct_folder import write_oct_folder
from random_models import random_model


@pytest.fixture
def photographs(tmp_path):
    write_fundus_folder(tmp_path / "data", 3, seed=1, referable_share=0.5)
    return tmp_path / "data"


def files_of(arm):
    table = pd.read_csv(arm / "labels.csv")
    return [Path(path) for path in table.source], [arm / name for name in table.image]


def test_photographs_are_what_robustness_scores_and_keep_their_labels(cli, photographs, tmp_path):
    out = tmp_path / "out"
    assert cli("shift", photographs, "--task", "dr", "--out", out)[0] == 0
    views = {"clean": CLEAN} | {f"{n}-3": View(n, 3) for n in ("light", "blur", "artifact")}
    assert {path.name for path in out.glob("[!.]*")} == {*views, "metrics.json"}
    pipeline = Pipeline(
        modality="fundus", preprocess="graham", size=(224, 224), pooling="mean", precision="float32"
    )
    given = pd.read_csv(photographs / "labels.csv").set_index("image")
    for arm, view in views.items():
        sources, written = files_of(out / arm)
        for picture, path in zip(identify(sources), written, strict=True):
            (expected,) = network_inputs(picture, pipeline, [view])
            assert np.array_equal(graham(np.asarray(Image.open(path)), 224), expected)
        assert all(picture.synthetic for picture in identify(written))
        table, rows = pd.read_csv(out / arm / "labels.csv"), given.loc[[p.stem for p in sources]]
        assert len(table) == len(given)
        assert list(table.label == "referable") == list(rows.level >= 2)
        assert list(table.camera) == list(rows.camera)
        assert table.patient.nunique() == 3


def test_the_test_scans_score_as_they_do_under_robustness(cli, tmp_path):
    write_oct_folder(tmp_path / "data" / "train", {"CNV": 1, "NORMAL": 1}, seed=0)
    write_oct_folder(tmp_path / "data" / "test", {"CNV": 1, "DME": 1}, seed=0, first_patient=9)
    options = ["--shifts", "speckle", "--severity", "5,1,5", "--out", tmp_path / "out"]
    assert cli("shift", tmp_path / "data", *options)[0] == 0
    record = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert (record["images"], record["folders"]) == (4, ["clean", "speckle-5", "speckle-1"])
    model = random_model(tmp_path, "test_resnet", preprocess="retina")
    for arm, view in {"clean": CLEAN, "speckle-1": View("speckle", 1)}.items():
        sources, written = map(identify, files_of(tmp_path / "out" / arm))
        (expected,) = logits_by_view(model, sources, [view], "cpu")
        assert np.array_equal(logits_of(model, written, "cpu"), expected)
    # The folders are data sets in their own right.
    assert cli("shift", tmp_path / "out" / "clean", "--out", tmp_path / "again")[0] == 0


def test_size_and_overwrite(cli, photographs, tmp_path):
    command = ["shift", photographs, "--task", "dr", "--shifts", "blur", "--out", tmp_path / "out"]
    assert [cli(*command)[0], cli(*command)[0]] == [0, 2]
    assert cli(*command, "--size", 600, "--overwrite")[0] == 0
    assert Image.open(tmp_path / "out" / "blur-3" / "1_left.png").size == (600, 600)


def test_files_of_one_name_stay_apart(cli, tmp_path):
    write_oct_folder(tmp_path / "data", {"CNV": 1, "NORMAL": 1}, seed=0, scans_per_patient=1)
    for path in list((tmp_path / "data").glob("*/*")):
        shutil.move(path, path.with_name("scan.jpeg"))
    assert cli("shift", tmp_path / "data", "--out", tmp_path / "out")[0] == 0
    for source, written in zip(*files_of(tmp_path / "out" / "clean"), strict=True):
        assert np.array_equal(Image.open(source), Image.open(written))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--task dr --shifts speckle", "choose from light, blur, artifact"),
        ("--task dr --severity 6", "--severity cannot be"),
        ("--task dr --size 9000", "--size cannot be"),
        ("--size 512", "a scan keeps its own size"),
        ("--task dr --out {}/shifted", "one inside the other"),
    ],
)
def test_wrong_options_are_named(cli, photographs, tmp_path, options, message):
    arguments = [word.format(photographs) for word in options.split()]
    status, _, errors = cli("shift", photographs, "--out", tmp_path / "out", *arguments)
    assert (status, message in errors) == (2, True), errors


def test_a_damaged_image_leaves_nothing_behind(cli, photographs, tmp_path):
    (photographs / "2_left.jpeg").write_bytes(b"not an image")
    command = ["shift", photographs, "--task", "dr", "--out", tmp_path / "out"]
    status, _, errors = cli(*command)
    assert (status, "2_left.jpeg" in errors) == (2, True)
    assert list(tmp_path.iterdir()) == [photographs]
    assert "5 images" in cli(*command, "--skip-unreadable")[1]
