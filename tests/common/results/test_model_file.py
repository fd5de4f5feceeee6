import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from clinic_files import identify
from damage import card_in, save_without_digest
from fedretina.core.errors import InputError
from fedretina.features.cache import FeatureCache, samples_of
from fedretina.results import model_file
from fedretina.results.model_file import open_model, write_model
from random_models import random_model


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("model"), "test_resnet")


@pytest.fixture
def scan(tmp_path):
    Image.linear_gradient("L").save(tmp_path / "scan.png")
    return tmp_path / "scan.png"


@given(st.integers(0, 10**7), st.integers(1, 255), st.booleans())
def test_no_changed_byte_gives_another_model(sound, tmp_path_factory, place, change, in_header):
    content = bytearray(sound.backbone.path.read_bytes())
    content[place % (2000 if in_header else len(content))] ^= change
    (path := tmp_path_factory.mktemp("changed") / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=r"model\.safetensors"):
        open_model(path)


def test_equal_models_are_equal_files(sound, tmp_path):
    for _ in range(12):
        write_model(tmp_path, sound.card, sound.backbone.tensors(), sound.head)
        assert (tmp_path / "model.safetensors").read_bytes() == sound.backbone.path.read_bytes()


def test_a_model_that_pools_itself_records_no_idle_option(tmp_path, scan, empty_cache):
    model = random_model(tmp_path, "test_efficientnet", pooling="centre", features="blocks")
    card = card_in(model.backbone.path)
    assert (card["pipeline"]["pooling"], card["features"]) == ("mean", "final")
    card["pipeline"]["pooling"], card["features"] = "centre", "blocks"
    save_without_digest(model.backbone.path, card)
    assert open_model(tmp_path).card == model.card

    for pooling in ("mean", "centre"):
        cache = FeatureCache(model.backbone, model.card.pipeline.replace(pooling=pooling))
        cache.fill(samples_of(identify([scan])), "cpu")
    stored = [np.fromfile(file, np.float32) for file in empty_cache.rglob("values.bin")]
    assert [len(values) for values in stored] == [model.head.weight.shape[1]]


def test_a_model_that_is_cut_keeps_its_options(tmp_path):
    card = random_model(tmp_path, "test_resnet", pooling="centre").card
    assert (card.pipeline.pooling, card.features) == ("centre", "blocks")


def test_only_a_model_with_a_head_counts_as_trained(sound, resnet18, tmp_path):
    others = [resnet18.path, sound.backbone.path.with_name("random.pt"), tmp_path, tmp_path / "no"]
    assert all(map(model_file.is_trained_model, [sound.backbone.path, sound.backbone.path.parent]))
    assert not any(map(model_file.is_trained_model, others))
