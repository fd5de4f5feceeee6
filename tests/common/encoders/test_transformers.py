"""Checkpoints in Transformers' format, against the Transformers models themselves."""

import json
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from fedretina.core.errors import WeightsError
from fedretina.encoders.backbone import pretrained
from fedretina.encoders.network import Network, bare_model
from fedretina.encoders.published import hub_file
from fedretina.encoders.transformers import with_timm_keys
from random_models import PLAIN

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALL = "microsoft/resnet-18"
SWIN = "microsoft/swin-tiny-patch4-window7-224"


def small_resnet(kind=transformers.ResNetForImageClassification, **changes):
    shape = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    model = kind(transformers.ResNetConfig(**shape | changes))
    model(torch.randn(4, 3, 64, 64))  # so that no two BatchNorms have the same statistics
    return model.eval()


def downloaded(name):
    pretrained(name)
    return hub_file(name, name, ["model.safetensors"], download=False).parent


def assert_same_features(backbone, original, mean, std):
    pictures = torch.randint(256, (2, 224, 224, 3), dtype=torch.uint8, generator=torch.Generator())
    values = ((pictures / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)
    with torch.inference_mode():
        expected = original.base_model(values).pooler_output.flatten(1)
        found = Network.load(backbone, "cpu", PLAIN).features(pictures)[:, -expected.shape[1] :]
    np.testing.assert_allclose(found, expected, atol=1e-4 * float(expected.abs().max()))


@pytest.mark.parametrize("name", ["microsoft/resnet-50", SWIN])
def test_the_authors_checkpoints_give_transformers_features(name):
    original = transformers.AutoModelForImageClassification.from_pretrained(downloaded(name))
    assert_same_features(pretrained(name), original, *IMAGENET)


@pytest.mark.slow
def test_the_published_file_and_a_saved_state_dict_need_no_transformers(tmp_path, monkeypatch):
    folder, spec = downloaded(SWIN), pretrained(SWIN).spec
    torch.save(transformers.SwinModel.from_pretrained(folder).state_dict(), tmp_path / "swin.pt")
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert pretrained(SWIN, folder / "model.safetensors").spec == spec
    assert pretrained(SWIN, tmp_path / "swin.pt").spec == spec


def test_fetched_weights_need_no_transformers(cli, tmp_path, monkeypatch):
    assert cli("fetch", "weights", SWIN, "--out", tmp_path / "swin")[0] == 0
    spec = pretrained(SWIN).spec
    monkeypatch.setenv("FEDRETINA_CACHE", str(tmp_path / "offline"))
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(WeightsError, match="pip install transformers"):
        pretrained(SWIN)
    assert pretrained(SWIN, tmp_path / "swin", download=False).spec == spec


@pytest.mark.parametrize(
    "kind", [transformers.ResNetForImageClassification, transformers.ResNetModel]
)
@pytest.mark.slow
def test_a_folder_brings_its_own_normalisation(tmp_path, kind):
    original = small_resnet(kind)
    original.save_pretrained(tmp_path, max_shard_size="30MB")
    assert_same_features(pretrained(SMALL, tmp_path), original, *IMAGENET)
    colours = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(colours))
    backbone = pretrained(SMALL, tmp_path)
    assert_same_features(backbone, original, *colours.values())
    assert pretrained(SMALL, backbone.path).spec == backbone.spec


@pytest.mark.parametrize("changes", [{"hidden_act": "gelu"}, {"depths": [2, 2, 1, 2]}])
def test_another_network_is_refused(tmp_path, changes):
    small_resnet(**changes).save_pretrained(tmp_path)
    with pytest.raises(WeightsError, match="not a standard resnet18"):
        pretrained(SMALL, tmp_path)


def test_an_incomplete_folder_is_refused(tmp_path):
    small_resnet().save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    state = safetensors.torch.load(file.read_bytes())
    del state["resnet.encoder.stages.3.layers.1.layer.1.convolution.weight"]
    safetensors.torch.save_file(state, file, {"format": "pt"})
    with pytest.raises(WeightsError, match="lacks 1 tensors"):
        pretrained(SMALL, tmp_path)
    file.unlink()
    with pytest.raises(WeightsError, match="cannot load"):
        pretrained(SMALL, tmp_path)


def swin(width, heads):
    heads = [heads << stage for stage in range(4)]
    return transformers.SwinConfig(embed_dim=width, depths=[2, 2, 18, 2], num_heads=heads)


LARGER = {
    "resnet101": transformers.ResNetConfig(depths=[3, 4, 23, 3]),
    "resnet152": transformers.ResNetConfig(depths=[3, 8, 36, 3]),
    "swin_small_patch4_window7_224": swin(96, 3),
    "swin_base_patch4_window7_224": swin(128, 4),
    "swin_large_patch4_window7_224": swin(192, 6),
}


@pytest.mark.parametrize("name", LARGER)
def test_the_larger_sizes_convert_tensor_for_tensor(name):
    with torch.device("meta"):
        state = with_timm_keys(transformers.AutoModel.from_config(LARGER[name]).state_dict())
        expected = bare_model(name).state_dict()
    shapes = {key: tensor.shape for key, tensor in state.items() if "position_index" not in key}
    assert shapes == {key: tensor.shape for key, tensor in expected.items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGER)
def test_the_larger_sizes_give_transformers_features_with_random_weights(tmp_path, name):
    torch.manual_seed(0)
    original = transformers.AutoModel.from_config(LARGER[name])
    with torch.no_grad():
        for key, weight in original.named_parameters():
            if "bias" in key:
                weight.normal_(std=0.05)  # They start at zero, which would hide a mix-up.
            if key.endswith("layer.2.normalization.weight"):
                weight *= 0.2  # At full strength, 50 random blocks amplify rounding errors.
        for _ in range(30 * name.startswith("resnet")):
            original(torch.randn(4, 3, 64, 64))
    original.save_pretrained(tmp_path)
    assert_same_features(pretrained(name, tmp_path), original.eval(), *IMAGENET)
