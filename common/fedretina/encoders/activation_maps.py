"""Class activation maps. The head is linear in pooled block outputs, so they are exact."""

from typing import Any

import torch
from timm.models import ConvNeXt
from torch import Tensor

from fedretina.core.errors import InputError
from fedretina.core.records import Array
from fedretina.encoders.network import TAPPED_BLOCKS, Network


@torch.inference_mode()
def activation_maps(network: Network, head_weight: Array, pixels: Array) -> Array:
    """Classes × rows × columns, over the input. A map's mean plus its class's bias is its logit."""
    weight = torch.tensor(head_weight)
    total = torch.zeros(len(weight), *pixels.shape[:2], dtype=torch.float64)
    # The head's columns are the tail end of the tapped features, so they are used from the back.
    for features in reversed(_tapped(network, torch.tensor(pixels)[None])):
        weight, own = weight[:, : -len(features)], weight[:, -len(features) :]
        scores = torch.einsum("kc,cyx->kyx", own.double(), features.cpu().double())
        shares = _shares(network, scores.shape[2]).cpu().double()
        pooled = (scores.mean(1) @ shares)[:, None, None]
        # Only departures from the pooled value are weighted, or the weights themselves would show.
        total += pooled + _stretched((scores - pooled) * shares * len(shares), *pixels.shape[:2])
        if not weight.numel():
            break
    return total.numpy()


def _tapped(network: Network, pictures: Tensor) -> list[Tensor]:
    """Each tapped block's features before pooling, as channels × rows × columns."""
    chain, values = network.chain, network.normalized(pictures)
    outputs: list[Tensor] = []
    for block in chain.blocks:
        values = block(values)
        outputs = [*outputs, values][-TAPPED_BLOCKS:]
    earlier = [chain.as_map(output)[0] for output in outputs[:-1]]
    return [*earlier, _final(network, values)[0]]


def _final(network: Network, output: Tensor) -> Tensor:
    finished = network.chain.before_pooling(output)
    # A model of another family pools for itself, so its map is taken from before that.
    features = network.chain.as_map(finished) if len(network.chain.blocks) > 1 else output
    expected = network.chain.after_pooling(network.pool(finished))
    if isinstance(network.body, ConvNeXt):
        features = _as_if_normed(features, network.pool(finished), network.body.head.norm)
    if features.ndim == 4 and features.shape[1] == expected.shape[1]:
        pooled = features.mean(2) @ _shares(network, features.shape[3])
        if (pooled - expected).norm() <= 1e-4 * expected.norm():
            return features
    raise InputError(
        "This model's features are not averages over the image, so it has no activation map. "
        "ResNet, ConvNeXt, Swin and MLP-Mixer models have one."
    )


def _shares(network: Network, columns: int) -> Tensor:
    """Each column's share in the pooled value. A model that pools for itself takes their mean."""
    shares = network.column_weights(columns)
    return shares if len(network.chain.blocks) > 1 else torch.full_like(shares, 1 / columns)


def _as_if_normed(features: Tensor, pooled: Tensor, norm: Any) -> Tensor:
    """ConvNeXt normalises after pooling. For one image's s.d., that is linear at each position."""
    if not isinstance(norm, torch.nn.LayerNorm):
        return features
    spread = (pooled.var(correction=0) + norm.eps).sqrt()
    scaled = (features - features.mean(1, keepdim=True)) / spread
    return scaled * norm.weight[:, None, None] + norm.bias[:, None, None]


def _stretched(maps: Tensor, height: int, width: int) -> Tensor:
    """Enlarges each cell to the pixels that it covers, keeping the mean."""
    down, across = _overlaps(maps.shape[1], height), _overlaps(maps.shape[2], width)
    return down @ maps @ across.T


def _overlaps(cells: int, pixels: int) -> Tensor:
    ones = torch.eye(cells, dtype=torch.float64)
    return ones.repeat_interleave(pixels, dim=0).reshape(pixels, cells, cells).mean(1)
