"""Vision transformers as encoders, against timm's own forward pass."""

import argparse

import numpy as np
import pytest
import timm
import torch
from torch.nn import functional

from fedretina.core.errors import InputError, WeightsError
from fedretina.encoders.backbone import describe, pretrained
from fedretina.encoders.network import Network, tensors_of
from fedretina.settings.presets import ACCURATE_MODEL
from fedretina.settings.run import compose
from random_models import PLAIN, random_classifier

GREEN = "vit_small_patch14_reg4_dinov2"


def pictures(size):
    return torch.randint(256, (2, *size, 3), dtype=torch.uint8, generator=torch.Generator())


def as_input(pixels, mean, std):
    return ((pixels / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


def features(backbone, pixels, *, frozen=None):
    network = Network.load(backbone, "cpu", PLAIN.replace(size=tuple(pixels.shape[1:3])))
    if frozen:
        network.encoder.freeze(getattr(torch, frozen))
    with torch.inference_mode(), network.computing_in(frozen):
        return network.features(pixels)


@pytest.mark.parametrize("size", [(70, 70), (42, 112)])
def test_dinov2_gives_timms_patch_tokens_at_four_depths(size):
    backbone, pixels = pretrained(ACCURATE_MODEL), pictures(size)
    model = timm.create_model(ACCURATE_MODEL, pretrained=True, img_size=size).eval()
    inputs = as_input(pixels, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    with torch.inference_mode():
        last, earlier = model.forward_intermediates(inputs, [5, 7, 9], output_fmt="NLC")
    tokens = [*(functional.layer_norm(each, [384], eps=1e-6) for each in earlier), last[:, 5:]]
    expected = torch.cat([each.mean(dim=1) for each in tokens], dim=1)
    assert backbone.spec.architecture.widths == {"final": 384, "blocks": 1536}
    for frozen in (None, "float32"):
        np.testing.assert_allclose(features(backbone, pixels, frozen=frozen), expected, atol=2e-4)
    halved = features(backbone, pixels, frozen="bfloat16")
    assert functional.cosine_similarity(halved, expected).min() > 0.999


def test_a_size_that_the_model_cannot_take_is_refused_with_the_nearest():
    architecture = pretrained(ACCURATE_MODEL).spec.architecture
    assert architecture.pipeline(compose({"model": ACCURATE_MODEL})).size == (154, 322)
    with pytest.raises(InputError, match=r"multiples of 14\. Give 196x406\."):
        architecture.pipeline(compose({"size": "200x400"}))
    with pytest.raises(InputError, match=r"one size only\. Give 224x224\."):
        architecture.replace(fixed_size=True, patch=1).pipeline(compose({"size": 256}))


def test_retfound_green_is_the_mean_of_its_tokens_at_its_own_size_and_colours(tmp_path):
    """Random weights, saved as its authors save theirs."""
    torch.manual_seed(0)
    model = timm.create_model(GREEN, img_size=(392, 392), num_classes=0).eval()
    torch.save(model.state_dict(), tmp_path / "retfoundgreen_statedict.pth")
    model.global_pool = "avg"
    backbone = pretrained("retfound-green", tmp_path / "retfoundgreen_statedict.pth")
    settings = compose({"task": "dr", "model": "retfound-green"})
    assert (settings.size, settings.preprocess) == ((392, 392), "framed")
    pixels = pictures((392, 392))[:1]
    with torch.inference_mode():
        expected = model(as_input(pixels, [0.5] * 3, [0.5] * 3))
    np.testing.assert_allclose(features(backbone, pixels)[:, -384:], expected, atol=1e-4)
    with pytest.raises(WeightsError, match="come from its authors"):
        pretrained("retfound-green")


def as_masked_autoencoder(state):
    decoder = {"mask_token": torch.ones(1, 1, 8), "decoder_pos_embed": torch.ones(1, 197, 8)}
    decoder |= {"decoder_blocks.0.norm1.weight": torch.ones(8), "decoder_norm.bias": torch.ones(8)}
    options = argparse.Namespace(mask_ratio=0.75)
    return {"model": state | decoder, "optimizer": {"state": {}}, "epoch": 799, "args": options}


def as_fine_tuned(state):
    renamed = {f"fc_{k}" if k.startswith("norm.") else k: v for k, v in state.items()}
    return {"model": renamed | {"head.weight": torch.ones(5, 64)}, "args": argparse.Namespace()}


def as_dinov2_teacher(state):
    own = {f"backbone.{k}": v for k, v in (state | {"mask_token": torch.ones(1, 64)}).items()}
    student = {key: values + 1 for key, values in own.items()}
    return {"student": student, "teacher": own | {"dino_head.mlp.0.weight": torch.ones(3, 64)}}


@pytest.mark.parametrize("layout", [as_masked_autoencoder, as_fine_tuned, as_dinov2_teacher])
def test_a_checkpoint_in_one_of_retfounds_layouts_gives_its_weights(tmp_path, layout):
    model = random_classifier("test_vit", 0)
    torch.save(layout(dict(model.state_dict())), tmp_path / "checkpoint.pth")
    loaded = pretrained("test_vit", tmp_path / "checkpoint.pth").tensors()
    assert loaded.keys() == tensors_of(model).keys()
    for name, values in tensors_of(model).items():
        np.testing.assert_array_equal(loaded[name], values, err_msg=name)


class Harmful:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_whose_options_would_run_code_is_refused(tmp_path):
    saved = as_masked_autoencoder(dict(random_classifier("test_vit", 0).state_dict()))
    saved["args"].hook = Harmful(tmp_path / "ran")
    torch.save(saved, tmp_path / "checkpoint.pth")
    with pytest.raises(WeightsError, match="can be read safely"):
        pretrained("test_vit", tmp_path / "checkpoint.pth")
    assert not (tmp_path / "ran").exists()


def test_a_run_that_began_with_an_uncut_transformer_keeps_it(tmp_path):
    """The first release ran it as one block of 224 × 224, and hashed no mark of a cut."""
    model = timm.create_model("test_vit", img_size=224, num_classes=0).eval()
    torch.save(model.state_dict(), path := tmp_path / "vit.pt")
    cut = pretrained("test_vit", path).spec
    released = describe(cut.architecture.replace(patch=1), tensors_of(model)).fingerprint
    assert released != cut.fingerprint
    assert pretrained("test_vit", path, expected="another").spec == cut
    uncut = pretrained("test_vit", path, expected=released)
    assert (uncut.spec.fingerprint, uncut.spec.architecture.pools_itself) == (released, True)
    pixels, colours = pictures((224, 224)), (cut.architecture.mean, cut.architecture.std)
    with torch.inference_mode():
        expected = model(as_input(pixels, *colours))
    np.testing.assert_allclose(features(uncut, pixels), expected, atol=1e-5)
