import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedretina.core.threads import one_thread_each
from fedretina.encoders.network import Network, bare_model
from fedretina.encoders.winograd import WinogradConvolution

SIDES = st.integers(1, 40)


def convolution(inputs=64, outputs=64, kernel_size=3, padding=1, **options):
    return nn.Conv2d(inputs, outputs, kernel_size, padding=padding, **options).requires_grad_(False)


@given(st.integers(0, 10**6), st.integers(1, 7), SIDES, SIDES, st.booleans(), st.booleans())
def test_it_is_the_plain_convolution_at_any_size(seed, count, height, width, bias, channels_last):
    torch.manual_seed(seed)
    plain, values = convolution(64, 72, bias=bias), torch.randn(count, 64, height, width)
    if channels_last:
        values = values.to(memory_format=torch.channels_last)
    result = WinogradConvolution(plain)(values)
    np.testing.assert_allclose(result, plain.double()(values.double()), atol=2e-5)


@pytest.mark.parametrize(("channels", "side"), [(64, 56), (128, 28), (256, 14), (512, 7), (64, 30)])
def test_an_images_bits_depend_neither_on_its_place_nor_on_its_neighbours(channels, side):
    torch.manual_seed(0)
    fast = WinogradConvolution(convolution(channels, channels))
    values = torch.randn(8, channels, side, side)
    together = fast(values)
    for place in (3, 7):
        alone = torch.zeros_like(values)
        alone[0] = values[place]
        assert torch.equal(fast(alone)[0], together[place])


def test_the_bits_do_not_depend_on_the_threads_that_prepared_the_weights():
    plain, values = convolution(500, 300), torch.randn(1, 500, 4, 4)
    with one_thread_each():
        alone = WinogradConvolution(plain)
    assert torch.equal(WinogradConvolution(plain)(values), alone(values))


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1, "padding": 0},
        {"kernel_size": 5},
        {"stride": 2},
        {"padding": 0},
        {"padding_mode": "reflect"},
        {"dilation": 2},
        {"groups": 2},
        {"inputs": 32},
        {"outputs": 1024},
    ],
    ids=str,
)
def test_other_convolutions_are_left_alone(options):
    assert not WinogradConvolution.suits(convolution(**options))


@pytest.mark.parametrize(("kind", "expected"), [(torch.float32, 13), (torch.bfloat16, 0)])
def test_a_resnet_uses_it_in_float32_alone(kind, expected):
    network = Network(bare_model("resnet18"), (0.5,) * 3, (0.25,) * 3)
    network.encoder.freeze(kind)
    assert sum(type(each) is WinogradConvolution for each in network.body.modules()) == expected
