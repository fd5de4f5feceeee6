"""A damaged cache changes no result, and a damaged model gives none."""

import shutil

import pytest
from PIL import Image

from clinic_files import write_medmnist
from damage import DAMAGES, card_in, save_without_digest, zero_in
from local import weights
from random_models import random_model

TUNING = ["--strategy", "fedavg", "--rounds", 1, "--scope"]
# By folder of the cache: a large file in it, and the options of a run that reads it.
STORES = {
    "features": ("values.bin", []),
    "activations": ("values.bin", [*TUNING, "last-block"]),
    "pixels": ("values.bin", [*TUNING, "all"]),
    "decoded": ("values.bin", ["--skip-unreadable"]),
    "weights": ("*.safetensors", []),
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("model"), "test_resnet")


@pytest.fixture
def path(sound, tmp_path):
    (tmp_path / "run").mkdir()
    return shutil.copy(sound.backbone.path, tmp_path / "run" / "model.safetensors")


@pytest.fixture
def scan(tmp_path):
    Image.linear_gradient("L").save(tmp_path / "scan.png")
    return tmp_path / "scan.png"


@pytest.mark.parametrize("store", STORES)
def test_a_run_on_a_damaged_cache_equals_a_clean_one(
    cli, oct_sites, sound, tmp_path, empty_cache, store
):
    pattern, options = STORES[store]
    model = ["--model", "test_resnet", "--weights", sound.backbone.path.with_name("random.pt")]

    def trained(out):
        arguments = [oct_sites[2], *model, "--preprocess", "resize", *options]
        status, _, errors = cli("train", *arguments, "--out", tmp_path / out)
        assert status == 0, errors
        return {name: values.tobytes() for name, values in weights(tmp_path / out).items()}

    clean = trained("clean")
    for damage in ("zeroed", "shortened"):
        (file,) = (empty_cache / store).rglob(pattern)
        DAMAGES[damage](file)
        assert trained(damage) == clean


@pytest.mark.parametrize("damage", DAMAGES)
def test_arrays_are_unpacked_again(cli, path, tmp_path, empty_cache, damage):
    write_medmnist(archive := tmp_path / "octmnist.npz", {"train": [0, 1, 2, 3]})
    assert cli("predict", path, archive, "--answer-all", "--out", tmp_path / "clean.csv")[0] == 0
    DAMAGES[damage](next(empty_cache.rglob("*train_images.npy")))
    shutil.rmtree(empty_cache / "features")
    assert cli("predict", path, archive, "--answer-all", "--out", tmp_path / "again.csv")[0] == 0
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "clean.csv").read_text()


HARMS = {
    "head": lambda path: zero_in(path, "head.weight"),
    "backbone": lambda path: zero_in(path, "backbone.conv1.0.weight"),
    "card": lambda path: path.write_bytes(path.read_bytes().replace(b'\\"b\\"', b'\\"d\\"')),
    "shortened": DAMAGES["shortened"],
}


@pytest.mark.parametrize("harm", HARMS)
def test_every_command_refuses_a_damaged_model(cli, path, scan, oct_sites, tmp_path, harm):
    run, data, out = path.parent, oct_sites[2], tmp_path / "out"
    assert cli("predict", run, scan, "--out", tmp_path / "warm.csv")[0] == 0
    HARMS[harm](path)
    for command in (
        ["predict", run, scan, "--out", out],
        ["evaluate", run, data, "--out", out],
        ["robustness", run, data, "--out", out],
        ["export", run, "--out", out.with_suffix(".onnx")],
        ["train", data, "--model", "test_resnet", "--weights", run, "--out", out],
        ["train", data, "--model", "test_resnet", "--weights", path, "--out", out],
        ["import", path, "--model", "test_resnet", "--out", out],
    ):
        status, _, errors = cli(*command)
        assert status == 2, command
        assert f"{path}isdamaged" in "".join(errors.split()), command


def test_a_model_without_a_digest_opens_and_its_backbone_is_checked(cli, path, scan, tmp_path):
    cli("predict", path, scan, "--out", tmp_path / "with.csv")
    save_without_digest(path, card_in(path))
    cli("predict", path, scan, "--out", tmp_path / "without.csv")
    assert (tmp_path / "without.csv").read_text() == (tmp_path / "with.csv").read_text()
    HARMS["backbone"](path)
    status, _, errors = cli("predict", path, scan, "--out", tmp_path / "damaged.csv")
    assert (status, "damaged" in errors) == (2, True)
