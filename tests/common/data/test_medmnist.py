import importlib
import shutil
import sys
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest

from clinic_files import manifest_of, write, write_medmnist
from fedretina.core.errors import DataError
from fedretina.core.records import pack, unpack
from fedretina.data.dataset import read_test_images
from fedretina.data.manifest import Manifest
from fedretina.imaging.decode import read_pixels
from fedretina.results.documents import read_metrics
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling

OCT = {"train": [3, 2, 1, 0] * 6, "val": [0, 3] * 100, "test": [2, 1, 3, 0]}


def in_file_order(manifest, split):
    return sorted(manifest.of_split(split), key=lambda entry: entry.picture.part.index)


@pytest.mark.parametrize("name", ["octmnist.npz", "octmnist_224.npz", "scans"])
def test_oct_comes_with_its_splits_classes_and_pixels(tmp_path, name):
    arrays = write_medmnist(tmp_path / name, OCT)
    manifest = unpack(Manifest, pack(manifest_of(tmp_path / name)))
    for split, labels in OCT.items():
        entries = in_file_order(manifest, split)
        assert [entry.label for entry in entries] == labels
        assert np.array_equal([read_pixels(e.picture) for e in entries], arrays[f"{split}_images"])
    names = [entry.given_label for entry in in_file_order(manifest, "test")]
    assert names == ["DRUSEN", "DME", "NORMAL", "CNV"]
    assert len({entry.picture.digest for entry in manifest.entries}) == 228


def test_retina_labels_are_grades_and_its_folder_serves_too(tmp_path):
    labels = {"train": [0, 1], "test": [0, 1, 2, 3, 4]}
    arrays = write_medmnist(tmp_path / "retinamnist.npz", labels, colour=True)
    entries = in_file_order(read_test_images(tmp_path, Reading(), Labelling(task="dr")), "test")
    assert [entry.label for entry in entries] == [0, 0, 1, 1, 1]
    assert np.array_equal(read_pixels(entries[4].picture), arrays["test_images"][4])


@pytest.mark.parametrize(
    ("name", "colour", "task", "remedy"),
    [
        ("a.npz", False, "dr", "--task oct"),
        ("a.npz", True, "oct", "--task dr"),
        ("pneumoniamnist.npz", False, "oct", "--label-map"),
    ],
)
def test_one_sets_numbers_are_never_taken_for_anothers(tmp_path, name, colour, task, remedy):
    write_medmnist(tmp_path / name, {"train": [0, 1]}, colour)
    with pytest.raises(DataError, match=remedy):
        manifest_of(tmp_path / name, task)


def test_a_picture_in_two_splits_is_a_leak(tmp_path):
    arrays = write_medmnist(tmp_path / "a.npz", {"train": [0, 1], "test": [0, 2]})
    arrays["test_images"][0] = arrays["train_images"][0]
    np.savez(tmp_path / "a.npz", **arrays)
    manifest = manifest_of(tmp_path / "a.npz")
    assert manifest.notes[0].startswith("1 test picture is also among the training images")
    assert "a.npz#test_images/0" in manifest.details[0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros(3)}, "no train_images"),
        ({"train_images": np.zeros((2, 8, 8), np.uint8)}, "no train_labels"),
        ({"train_images": np.zeros((2, 8, 8))}, "float64"),
        ({"train_images": np.zeros((2, 8, 8, 8), np.uint8)}, "shape"),
        ({"train_images": np.array([{}, {}])}, "object"),
        ({"train_images": np.zeros((0, 10_001, 10_000), np.uint8)}, "100 megapixels"),
        ({"train_images": np.zeros((2, 8, 8), np.uint8), "train_labels": [0]}, "each of 2"),
        ({"train_images": np.zeros((1, 8, 8), np.uint8), "train_labels": [0.5]}, "whole"),
    ],
)
def test_another_kind_of_file_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(DataError, match=f"a.npz.*{message}"):
        manifest_of(tmp_path / "a.npz")


def test_half_a_download_and_options_for_folders_are_refused(tmp_path):
    write_medmnist(tmp_path / "a.npz", OCT)
    with pytest.raises(DataError, match="--labels is for folders"):
        manifest_of(tmp_path / "a.npz", labels="labels.csv")
    write(tmp_path / "b.npz", (tmp_path / "a.npz").read_bytes()[:5000])
    with pytest.raises(DataError, match=r"b\.npz.*truncated"):
        manifest_of(tmp_path / "b.npz")
    with pytest.raises(DataError, match="Give one of them"):
        manifest_of(tmp_path)


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Stands in for the one call by which the medmnist package reaches the network."""
    # Importing it makes a folder in the home folder, where the weights must still be found.
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("HOME", str(tmp_path))
        importlib.import_module("medmnist")

    def serve(answer):
        monkeypatch.setattr("torchvision.datasets.utils.download_url", answer)

    return serve


@pytest.mark.parametrize(("options", "file"), [([], "octmnist_224"), (["--size", 28], "octmnist")])
def test_a_fetched_set_is_trained_on(cli, downloads, tmp_path, options, file):
    write_medmnist(tmp_path / "published", {"train": [0, 1, 2, 3] * 6, "test": [0, 1, 2, 3]})
    asked = []

    def answer(url, root, filename, md5):
        asked.append(url)
        shutil.copy(tmp_path / "published", Path(root, filename))

    downloads(answer)
    out = tmp_path / "data/oct.npz"
    status, output, _ = cli("fetch", "data", "octmnist", "--out", out, *options)
    assert (status, list(out.parent.iterdir())) == (0, [out])
    assert f"/{file}.npz" in asked[0]
    assert "--task oct" in output
    assert cli("train", out, "--out", tmp_path / "run")[0] == 0
    assert read_metrics(tmp_path / "run")["test"]["n"] == 4
    assert (cli("fetch", "data", "octmnist", "--out", out)[0], len(asked)) == (2, 1)


def test_a_failed_download_keeps_the_earlier_file(cli, downloads, tmp_path):
    def answer(url, root, filename, md5):
        Path(root, filename).write_bytes(b"half")
        raise URLError("no route")

    downloads(answer)
    out = write(tmp_path / "data/retina.npz", "")
    write_medmnist(out, {"test": [0, 1]})
    earlier = out.read_bytes()
    status, _, errors = cli("fetch", "data", "retinamnist", "--out", out, "--overwrite")
    assert (status, out.read_bytes(), list(out.parent.iterdir())) == (1, earlier, [out])
    assert "no route" in errors
    assert "retinamnist_224.npz" in errors


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["octmnist"], "pip install medmnist"),
        (["kermany"], "octmnist or retinamnist"),
        (["octmnist", "--size", 100], "28, 64, 128, 224"),
    ],
)
def test_what_cannot_be_fetched_names_the_remedy(cli, tmp_path, monkeypatch, arguments, remedy):
    monkeypatch.setitem(sys.modules, "medmnist", None)
    status, _, errors = cli("fetch", "data", *arguments, "--out", tmp_path / "a.npz")
    assert (status, remedy in errors) == (2, True)
