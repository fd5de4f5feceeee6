import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from clinic_files import encoded, picture, write, write_dicom, write_images
from fedretina.results.documents import read_metrics


def inspected(cli, *arguments):
    status, output, _ = cli("inspect", *arguments, "--json")
    assert status == 0
    return json.loads(output)


def besides_ungradable(lines):
    """The tiny pictures of these tests are all ungradable."""
    return [line for line in lines if "ungradable" not in line.lower()]


def stems(paths):
    return sorted(Path(path).stem for path in paths)


@pytest.fixture
def flawed(tmp_path):
    data = tmp_path / "data"
    write_images(data, "train/CNV/CNV-1-1.png", "train/CNV/CNV-2-1.png", "test/DME/DME-2-2.png")
    shutil.copy(data / "train/CNV/CNV-1-1.png", data / "test/DME/DME-3-1.png")
    write(data / "train/CNV/CNV-4-1.jpg", encoded(picture(1, size=(20, 10)), "JPEG"))
    write(data / "train/CNV/[red]\x1b[2J.png", b"")
    write(data / "train/CNV/scan.e2e", "vendor")
    return data


def test_the_json_names_every_flaw(cli, flawed):
    report = inspected(cli, flawed, "--val-fraction", 0)
    assert (report["format"], report["images"], report["patients"]) == (1, 5, 4)
    assert report["classes"] == {"CNV": 3, "DME": 2, "DRUSEN": 0, "NORMAL": 0}
    assert [part["images"] for part in report["splits"].values()] == [3, 0, 2]
    assert [tuple(size.values()) for size in report["sizes"]] == [(48, 32, 4), (20, 10, 1)]
    empty, vendor = report["unreadable"]
    assert empty == {"path": str(flawed / "train/CNV/[red]\x1b[2J.png"), "reason": "it is empty"}
    assert "export" in vendor["reason"]
    assert list(map(stems, report["duplicates"])) == [["CNV-1-1", "DME-3-1"]]
    assert [conflict["labels"] for conflict in report["conflicts"]] == [["DME", "CNV"]]
    assert [
        (x["kind"], x.get("patient"), x["splits"], stems(x["paths"])) for x in report["leaks"]
    ] == [
        ("picture", None, ["train", "test"], ["CNV-1-1", "DME-3-1"]),
        ("patient", "2", ["train", "test"], ["CNV-2-1", "DME-2-2"]),
    ]


def test_the_text_shows_counts_and_keeps_names_as_text(cli, flawed):
    status, output, _ = cli("inspect", flawed, "--val-fraction", 0)
    assert status == 0
    assert "CNV 3 (3) 0 (0) 0 (0) 3 (3)" in " ".join(output.split())
    assert "Patient 2 is in train (train/CNV/CNV-2-1.png) and test" in output
    assert r"[red]\x1b[2J.png: it is empty" in output


@pytest.mark.parametrize(
    ("image", "folder", "other", "split"),
    [
        ("train/CNV/a.png", "test", "CNV/.keep", "test"),
        ("CNV/train/a.png", "CNV/test", "Thumbs.db", "test"),
        ("a. Training Set/CNV/a.png", "b. Testing Set", "scans.zip", "test"),
        ("train/CNV/a.png", "valid", "DME/.keep", "validation"),
        ("test/CNV/a.png", "train", ".keep", "training"),
    ],
)
def test_a_splits_folder_without_images_is_named(cli, tmp_path, image, folder, other, split):
    write_images(tmp_path, image)
    write(tmp_path / folder / other, "")
    report = inspected(cli, tmp_path)
    (warning,) = (each for each in report["warnings"] if "folder holds no" in each)
    assert warning.startswith(f"The {split} folder")
    assert besides_ungradable(report["details"]) == [f"Without images: {tmp_path / folder}"]


def test_a_split_that_stays_empty_is_named_unless_that_was_asked_for(cli, tmp_path):
    write_images(tmp_path, "test/CNV/CNV-1-1.png", "train/DME/DME-2-1.png", "train/DME/2/val/a.png")
    write_images(tmp_path, "train/DME/DME-3-1.png")
    (tmp_path / "train/DME/test").mkdir()
    assert besides_ungradable(inspected(cli, tmp_path, "--val-fraction", 0)["warnings"]) == []
    assert besides_ungradable(inspected(cli, tmp_path, "--val-fraction", 1e-9)["warnings"]) == [
        "No image is in the validation set. Add patients, or raise --val-fraction."
    ]


def test_volumes_are_counted_whole_until_frames_are_chosen(cli, tmp_path):
    write_dicom(tmp_path / "CNV/v", [picture(number) for number in range(3)])
    whole, central = inspected(cli, tmp_path), inspected(cli, tmp_path, "--frames", "central:1")
    assert (whole["images"], whole["patients"], central["images"]) == (3, 1, 1)
    assert "--frames" in whole["warnings"][-1]


def test_training_has_the_splits_and_the_warnings_that_inspect_shows(cli, oct_sites, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(oct_sites[0], data / "train")
    (data / "test/NORMAL").mkdir(parents=True)
    shutil.copy(min(data.glob("train/CNV/*")), data / "test/NORMAL")
    write(data / "train/CNV/empty.png", b"")
    assert cli("train", data, "--skip-unreadable", "--out", tmp_path / "run")[0] == 0
    report = inspected(cli, data, "--config", tmp_path / "run/config.toml")
    assert len(report["warnings"]) == 5
    assert set(report["warnings"]) <= set(read_metrics(tmp_path / "run")["warnings"])
    assert list(pd.read_csv(tmp_path / "run/findings.csv").finding) == report["details"]
    counts = pd.read_csv(tmp_path / "run/split.csv").split.value_counts().to_dict()
    assert counts == {name: part["images"] for name, part in report["splits"].items()}


def test_idrid_has_its_six_duplicate_pairs_and_its_leak(cli, sample_data):
    report = inspected(cli, sample_data / "idrid", "--task", "dr")
    pairs = [" ".join(stem[-3:] for stem in stems(group)) for group in report["duplicates"]]
    assert pairs == ["021 391", "028 327", "045 333", "073 375", "079 279", "064 118"]
    assert [stems(leak["paths"]) for leak in report["leaks"]] == [["IDRiD_064", "IDRiD_118"]]
    assert ["".join(conflict["labels"]) for conflict in report["conflicts"]] == ["12", "43", "03"]
    assert (report["images"], report["classes"]["referable"]) == (516, 259 + 64)


def test_the_kermany_sample_has_820_patients_and_no_leak(cli, sample_data):
    report = inspected(cli, sample_data / "kermany")
    assert (report["images"], report["patients"], report["leaks"]) == (1325, 820, [])
