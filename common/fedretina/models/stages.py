"""Lays a timm model out as a chain of blocks, so that it can be tapped and cut between them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from timm.models import ConvNeXt, MlpMixer, ResNet, SwinTransformer
from torch import Tensor, nn


@dataclass(frozen=True)
class Chain:
    """`blocks` in order, then `finish`, give the model's own pooled features."""

    blocks: Sequence[nn.Module]
    finish: nn.Module
    # The axes of a block's output that run over positions in the image.
    positions: tuple[int, ...]


class _Trunk(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.forward = model.forward_features


class _Pool(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self._head = model.forward_head

    def forward(self, activations: Tensor) -> Tensor:
        pooled: Tensor = self._head(activations, pre_logits=True)
        return pooled


def chain_of(model: Any) -> Chain:
    """A model of any other family is one block, and has final features only."""
    pool = _Pool(model)
    if isinstance(model, ResNet):
        stem = [model.conv1, model.bn1, model.act1, model.maxpool]
        layers = [model.get_submodule(f"layer{number}") for number in range(1, 5)]
        return Chain(_link(stem, [([], layer) for layer in layers]), pool, (2, 3))
    if isinstance(model, ConvNeXt):
        blocks = _link([model.stem], [([s.downsample], s.blocks) for s in model.stages])
        return Chain(blocks, nn.Sequential(model.norm_pre, pool), (2, 3))
    if isinstance(model, SwinTransformer):
        blocks = _link([model.patch_embed], [([s.downsample], s.blocks) for s in model.layers])
        return Chain(blocks, nn.Sequential(model.norm, pool), (1, 2))
    if isinstance(model, MlpMixer):
        blocks = _link([model.stem], [([], model.blocks)])
        return Chain(blocks, nn.Sequential(model.norm, pool), (1,))
    return Chain([_Trunk(model)], pool, ())


def _link(stem: list[Any], stages: Iterable[tuple[list[Any], Any]]) -> list[nn.Module]:
    """Joins the stem, and each stage's entrance, to the block that follows it."""
    blocks: list[nn.Module] = []
    before = stem
    for entrance, stage in stages:
        before = before + entrance
        for block in stage:
            blocks.append(nn.Sequential(*before, block))
            before = []
    return blocks
