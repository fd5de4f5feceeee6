"""Weights as training scripts save them, and downloads from a stand-in for the hub."""

import pytest
import timm
import torch
from huggingface_hub.errors import EntryNotFoundError
from timm.models._hub import save_for_hf

from fedretina.core.errors import WeightsError
from fedretina.encoders import published
from fedretina.encoders.backbone import pretrained

NAME = "test_resnet"


def prefixed(prefix, state):
    return {prefix + key: values for key, values in state.items()}


@pytest.fixture
def model():
    return timm.create_model(NAME, num_classes=2)


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda s: prefixed("module.", s), id="DataParallel"),
        pytest.param(lambda s: prefixed("_orig_mod.", s), id="torch.compile"),
        pytest.param(lambda s: {"epoch": 3, "state_dict": prefixed("net.", s)}, id="Lightning"),
        pytest.param(
            lambda s: {"model_state_dict": s, "optimizer": {"state": {0: {"m": torch.ones(1)}}}},
            id="PyTorch's tutorial",
        ),
        pytest.param(lambda s: {"model": NAME, "weights": s}, id="with the model's name"),
        pytest.param(lambda s: {"state_dict": {}, "state_dict_ema": s}, id="timm's average"),
        pytest.param(lambda s: {k: v.double() for k, v in s.items()}, id="float64"),
    ],
)
def test_a_wrapped_state_dict_gives_the_same_backbone(model, tmp_path, wrap):
    torch.save(model.state_dict(), tmp_path / "plain.pt")
    torch.save(wrap(model.state_dict()), tmp_path / "wrapped")
    expected = pretrained(NAME, tmp_path / "plain.pt").spec
    assert pretrained(NAME, tmp_path / "wrapped").spec == expected


def test_two_models_in_one_file_are_ambiguous(model, tmp_path):
    torch.save({"first": model.state_dict(), "second": model.state_dict()}, tmp_path / "two.pt")
    with pytest.raises(WeightsError, match=r"several models \(first\., second\.\)"):
        pretrained(NAME, tmp_path / "two.pt")


def test_diverged_weights_are_refused(model, tmp_path):
    model.bn1.running_var[0] = torch.nan
    torch.save(model.state_dict(), tmp_path / "nan.pt")
    with pytest.raises(WeightsError, match=r"not finite numbers \(bn1.running_var\)"):
        pretrained(NAME, tmp_path / "nan.pt")


def test_weights_that_break_timms_renaming_are_refused(tmp_path):
    table = "layers.2.blocks.17.attn.relative_position_bias_table"
    torch.save({table: torch.zeros(169, 12)}, tmp_path / "swin-small.pt")
    with pytest.raises(WeightsError, match="does not hold weights for swin_tiny"):
        pretrained("swin_tiny_patch4_window7_224", tmp_path / "swin-small.pt")


def test_a_timm_folder_brings_its_own_normalisation(model, tmp_path):
    model.pretrained_cfg["mean"] = (0.1, 0.2, 0.3)
    save_for_hf(model, tmp_path, safe_serialization=True)
    assert pretrained(NAME, tmp_path).spec.architecture.mean == (0.1, 0.2, 0.3)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(WeightsError, match=r"holds no model\.safetensors"):
        pretrained(NAME, tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(WeightsError, match=r"Cannot read .*config\.json"):
        pretrained(NAME, tmp_path)


@pytest.mark.usefixtures("empty_cache")
def test_downloads(model, tmp_path, monkeypatch):
    served, asked = {}, []

    def download(repository, name):
        asked.append(name)
        if name not in served:
            raise EntryNotFoundError(name)
        return served[name]

    monkeypatch.setattr(published, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(published, "hf_hub_download", download)
    with pytest.raises(WeightsError, match=f"not on this machine.*fetch weights {NAME}"):
        pretrained(NAME, download=False)
    assert not asked
    with pytest.raises(WeightsError, match=f"Cannot download.*fetch weights {NAME}"):
        pretrained(NAME)
    served["pytorch_model.bin"] = tmp_path / "old.bin"
    torch.save(model.state_dict(), tmp_path / "old.bin")
    assert pretrained(NAME).spec == pretrained(NAME, tmp_path / "old.bin").spec
