import numpy as np
import pytest
import torch
from PIL import Image

from clinic_files import identify
from fedretina.core.errors import DataError, InputError
from fedretina.encoders.network import Network
from fedretina.imaging.preprocess import network_inputs
from fedretina.learning.model import StoredModel, logits_of
from fedretina.results import explanation
from fedretina.results.explanation import activation_maps, write_explanations
from fedretina.settings.pipeline import CLEAN
from random_models import random_model


@pytest.fixture
def pictures(oct_sites):
    return identify(sorted(oct_sites[0].glob("*/*"))[:2])


def maps_of(model, picture):
    (pixels,) = network_inputs(picture, model.card.pipeline, [CLEAN])
    network = Network.load(model.backbone, "cpu", model.card.pipeline)
    return activation_maps(network.encoder, model.head.weight, pixels), network, pixels


@pytest.mark.parametrize(
    ("name", "pooling", "features"),
    [
        ("resnet18", "centre", "blocks"),
        ("resnet18", "mean", "final"),
        ("test_resnet", "mean", "blocks"),
        ("convnext_atto", "centre", "blocks"),
        pytest.param("swin_tiny_patch4_window7_224", "centre", "blocks", marks=pytest.mark.slow),
        ("mixer_s32_224", "mean", "blocks"),
        ("test_efficientnet", "centre", "final"),
        ("test_resnet", "layers", "blocks"),
        ("convnext_atto", "layers", "blocks"),
        ("test_vit", "mean", "final"),
        ("test_vit", "layers", "blocks"),
        ("test_vit2", "centre", "blocks"),
    ],
)
def test_a_maps_mean_plus_the_bias_is_the_logit(tmp_path, pictures, name, pooling, features):
    model = random_model(tmp_path, name, preprocess="retina", pooling=pooling, features=features)
    maps, _, pixels = maps_of(model, pictures[0])
    assert maps.shape == (3, *pixels.shape[:2])
    assert maps.std(axis=(1, 2)).min() > 1e-3
    expected = logits_of(model, pictures[:1], "cpu")[0]
    np.testing.assert_allclose(maps.mean(axis=(1, 2)) + model.head.bias, expected, atol=1e-4)


def test_final_features_give_the_classic_map(tmp_path, pictures):
    model = random_model(tmp_path, "resnet18", preprocess="retina", features="final")
    maps, network, pixels = maps_of(model, pictures[0])
    with torch.inference_mode():
        last = network.body.forward_features(
            network.encoder.normalized(torch.tensor(pixels)[None])
        )[0]
    expected = np.tensordot(model.head.weight, last.numpy(), 1).repeat(32, 1).repeat(32, 2)
    np.testing.assert_allclose(maps, expected, atol=1e-4)


def test_a_model_without_a_map_is_refused(tmp_path, pictures):
    model = random_model(tmp_path, "mobilenetv3_small_050")
    with pytest.raises(InputError, match="no activation map"):
        write_explanations(model, pictures, tmp_path / "maps", "cpu")
    assert not (tmp_path / "maps").exists()


@pytest.mark.parametrize("preprocess", ["resize", "retina", "graham", "graham-original"])
def test_the_predicted_classs_evidence_is_drawn_where_it_lies(tmp_path, monkeypatch, preprocess):
    rows, columns = np.indices((400, 600))
    image = np.uint8(np.hypot(rows - 200, columns - 300) < 280)[..., None] * np.uint8([90, 50, 20])
    image[np.hypot(rows - 130, columns - 400) < 14] = 230
    Image.fromarray(image).save(tmp_path / "spot.png")

    def maps(network, head, pixels):
        spot = (pixels[..., 2] > 210) & (pixels[..., 0] > 210)
        return np.stack([np.flip(spot), spot, np.zeros_like(spot)]).astype(float)

    monkeypatch.setattr(explanation, "activation_maps", maps)
    model = random_model(tmp_path, "test_resnet", preprocess=preprocess)
    model = StoredModel(model.card, model.backbone, model.head.replace(bias=np.array([0, 9, 0])))
    (path,) = write_explanations(model, identify([tmp_path / "spot.png"]), tmp_path / "m", "cpu")
    plain, tinted = np.hsplit(np.asarray(Image.open(path), int), 2)
    spot = np.argwhere(plain[..., 2] > 210).mean(axis=0)
    heat = np.argwhere(np.abs(tinted - plain).max(axis=2) > 30).mean(axis=0)
    assert heat == pytest.approx(spot, abs=4)


def test_no_image_is_replaced_and_a_damaged_one_is_named(cli, tmp_path):
    model = random_model(tmp_path, "test_resnet")
    Image.new("L", (50, 40)).save(tmp_path / "scan.png")
    (tmp_path / "torn.png").write_bytes(b"torn")
    pictures = identify([tmp_path / "torn.png", tmp_path / "scan.png"])
    scan = (tmp_path / "scan.png").read_bytes()
    options = ["--out", tmp_path / "p.csv", "--explain", tmp_path, "--overwrite"]
    status, _, errors = cli("predict", tmp_path, tmp_path / "scan.png", *options)
    assert (status, "scan.png is your own" in errors) == (2, True)
    assert (tmp_path / "scan.png").read_bytes() == scan
    with pytest.raises(DataError, match=r"torn\.png"):
        write_explanations(model, pictures, tmp_path / "maps", "cpu")
    assert [path.name for path in (tmp_path / "maps").iterdir()] == ["scan.png"]
