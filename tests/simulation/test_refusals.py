"""Ungradable images in training, `evaluate` and `robustness`, on synthetic scans."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score

from fedretina.synthetic.oct_folder import write_oct_folder
from local import federate, head, metrics

SPOILT = {"CNV/CNV-9001-1.png": 0, "NORMAL/NORMAL-9002-1.png": 255, "DME/DME-9003-1.png": 128}


def spoil(folder):
    for name, level in SPOILT.items():
        Image.fromarray(np.full((200, 300), level, np.uint8)).save(folder / name)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def visitors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refusals") / "visitors"
    counts = dict.fromkeys(["CNV", "DME", "DRUSEN", "NORMAL"], 2)
    write_oct_folder(folder, counts, seed=5, first_patient=700)
    spoil(folder)
    return folder


def test_training_lists_them_by_site_and_leaves_them_out_only_if_asked(oct_sites, tmp_path):
    spoilt = shutil.copytree(oct_sites[0], tmp_path / "east")
    spoil(spoilt)
    kept = federate(tmp_path, [spoilt, oct_sites[1]])
    assert any(
        warning.startswith("east: 3 images are ungradable (blank: 3), and were left in")
        for warning in metrics(kept)["warnings"]
    )
    assert all(name in (kept / "findings.csv").read_text() for name in SPOILT)

    skipped = federate(tmp_path, [spoilt, oct_sites[1]], skip_ungradable=True)
    assert len(rows(kept / "split.csv")) == len(rows(skipped / "split.csv")) + 3
    np.testing.assert_array_equal(head(skipped), head(federate(tmp_path, oct_sites[:2])))


def test_evaluate_adds_the_figures_on_what_predict_would_answer(cli, oct_run, visitors, tmp_path):
    status, shown, _ = cli("evaluate", oct_run, visitors, "--out", tmp_path / "out")
    assert status == 0
    assert "would refuse 3 of them" in shown
    test, scored = metrics(tmp_path / "out")["test"], rows(tmp_path / "out" / "predictions.csv")
    rest = [row for row in scored if not row["path"].endswith(tuple(SPOILT))]
    assert (test["n"], test["ungradable"], test["gradable"]["n"]) == (len(scored), 3, len(rest))
    expected = accuracy_score([row["label"] for row in rest], [row["prediction"] for row in rest])
    assert test["gradable"]["accuracy"] == pytest.approx(expected)
    assert "Images that would be refused" in (tmp_path / "out" / "report.html").read_text()


def test_robustness_counts_those_that_the_shifted_files_would_give(
    cli, oct_run, visitors, tmp_path
):
    from fedretina.imaging.gradability import why_ungradable

    assert cli("robustness", oct_run, visitors, "--severity", 5, "--out", tmp_path / "out")[0] == 0
    assert cli("shift", visitors, "--severity", 5, "--out", tmp_path / "files")[0] == 0
    for name, shift in metrics(tmp_path / "out")["shifts"].items():
        folder = tmp_path / "files" / (name if name == "clean" else f"{name}-5")
        refused = [
            row
            for row in rows(folder / "labels.csv")
            if row["source"].endswith(tuple(SPOILT))
            or why_ungradable(np.asarray(Image.open(folder / row["image"])), "oct")
        ]
        assert shift["ungradable"] == len(refused) == shift["n"] - shift["gradable"]["n"]
