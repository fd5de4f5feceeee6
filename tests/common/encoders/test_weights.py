import shutil

import numpy as np
import pytest
import torch
import torchvision

from damage import DAMAGES
from fedretina.core.errors import InputError, WeightsError
from fedretina.encoders.backbone import open_backbone, pretrained
from fedretina.encoders.network import Network
from random_models import PLAIN, random_classifier


def test_a_torchvision_file_gives_torchvisions_features(tmp_path):
    model = torchvision.models.resnet18().eval()
    # torchvision's own V1 file is older than BatchNorm's step counters.
    state = {k: v for k, v in model.state_dict().items() if "num_batches" not in k}
    torch.save(state, tmp_path / "resnet18.pth")
    network = Network.load(pretrained("resnet18", tmp_path / "resnet18.pth"), "cpu", PLAIN)
    pictures = torch.randint(256, (2, 224, 224, 3), dtype=torch.uint8)
    normalize = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    model.fc = torch.nn.Identity()
    with torch.no_grad():
        expected = model(normalize(pictures.permute(0, 3, 1, 2) / 255))
        np.testing.assert_allclose(network.features(pictures)[:, -512:], expected, atol=1e-3)


def test_the_fingerprint_follows_the_weights_not_the_file(resnet18, tmp_path):
    state = {name: torch.tensor(values) for name, values in resnet18.tensors().items()}
    torch.save({"state_dict": state}, tmp_path / "same.pth")
    shutil.copy(resnet18.path, tmp_path / "fetched")
    state["layer3.0.bn1.running_mean"][0] += 1e-3
    torch.save(state, tmp_path / "other.pth")
    assert pretrained("resnet18", tmp_path / "same.pth").spec == resnet18.spec
    assert pretrained("resnet18", tmp_path / "fetched").spec == resnet18.spec
    assert pretrained("resnet18", tmp_path / "other.pth").spec != resnet18.spec


def test_no_weight_is_ever_left_random_or_dropped(tmp_path):
    short = torchvision.models.resnet18().state_dict()
    del short["layer4.1.conv2.weight"]
    for name, state in (("short", short), ("deeper", torchvision.models.resnet34().state_dict())):
        torch.save(state, tmp_path / f"{name}.pth")
        with pytest.raises(WeightsError, match="does not hold weights for resnet18"):
            pretrained("resnet18", tmp_path / f"{name}.pth")


def test_a_pickled_object_is_refused(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "whole.pth")
    with pytest.raises(WeightsError, match="read safely"):
        pretrained("resnet18", tmp_path / "whole.pth")


def test_a_damaged_file_is_noticed(resnet18, tmp_path):
    content = bytearray(resnet18.path.read_bytes())
    content[-1000] ^= 1
    (tmp_path / "flipped").write_bytes(content)
    with pytest.raises(WeightsError, match="damaged"):
        open_backbone(tmp_path / "flipped").tensors()


@pytest.mark.parametrize("name", ["resnet19", "resnet18.no_such_tag"])
def test_an_unknown_model_is_named(name):
    with pytest.raises(InputError, match=name):
        pretrained(name)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.pt"
    torch.save(random_classifier("test_resnet", 0).state_dict(), path)
    return path


@pytest.mark.parametrize("damage", DAMAGES)
def test_cached_weights_are_made_again(tiny, empty_cache, damage):
    backbone = pretrained("test_resnet", tiny)
    sound = backbone.path.read_bytes()
    DAMAGES[damage](backbone.path)
    assert pretrained("test_resnet", tiny).path.read_bytes() == sound


def test_cached_weights_that_misdescribe_themselves_are_made_again(tiny, empty_cache):
    backbone = pretrained("test_resnet", tiny)
    backbone.path.write_bytes(backbone.path.read_bytes().replace(b'final\\": 9', b'final\\": 8'))
    assert b'final\\": 8' in backbone.path.read_bytes()
    assert pretrained("test_resnet", tiny).spec == backbone.spec
