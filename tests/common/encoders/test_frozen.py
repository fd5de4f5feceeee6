import numpy as np
import pytest
import torch

from fedretina.encoders.network import Network, bare_model

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "resnet26d",
        "seresnext26t_32x4d",
        "resnetblur18",
        "convnext_atto",
        "mobilenetv3_small_050",
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_freezing_changes_no_feature(name, channels):
    torch.manual_seed(0)
    body = bare_model(name).to(memory_format=torch.channels_last)
    for module in body.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in (module.weight, module.bias, module.running_mean, module.running_var):
                values.data.uniform_(0.3, 0.9)
    pictures = torch.randint(256, (2, 64, 96, channels), dtype=torch.uint8)
    with torch.no_grad():
        expected = Network(body, MEAN, STD, "centre").features(pictures.expand(-1, -1, -1, 3))
        frozen = Network(body, MEAN, STD, "centre")
        frozen.encoder.freeze(torch.float32)
        np.testing.assert_allclose(frozen.features(pictures), expected, rtol=1e-3, atol=1e-4)


def test_layer_pooling_weighs_each_band_by_a_bell_at_its_depth():
    network = Network(bare_model("resnet10t"), MEAN, STD, "layers")
    depths = (np.arange(12) + 0.5) / 12
    bells = np.exp(-(((depths[:, None] - [0.43, 0.67]) / 0.11) ** 2) / 2)
    rows = torch.eye(12).reshape(12, 1, 12, 1).expand(-1, -1, -1, 7)
    np.testing.assert_allclose(network.encoder.pool(rows), bells / bells.sum(axis=0), atol=1e-6)


def test_centre_pooling_is_a_bell_across_the_width():
    network = Network(bare_model("resnet10t"), MEAN, STD, "centre")
    # Five columns lie at 0, ±1 and ±2 standard deviations.
    bell = np.exp(-np.array([4, 1, 0, 1, 4]) / 2)
    columns = torch.eye(5).reshape(5, 1, 1, 5).expand(-1, -1, 3, -1)
    np.testing.assert_allclose(network.encoder.pool(columns)[:, 0], bell / bell.sum(), rtol=1e-6)
