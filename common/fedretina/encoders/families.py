"""Lays a timm model out as a chain of blocks, so that it can be tapped and cut between them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from timm.models import ConvNeXt, MlpMixer, ResNet, SwinTransformer
from torch import Tensor, nn

Step = Callable[[Tensor], Tensor]


def _same(values: Tensor) -> Tensor:
    return values


@dataclass(frozen=True)
class Chain:
    """`blocks`, `before_pooling`, a mean over the map, and `after_pooling` give the features."""

    blocks: Sequence[nn.Module]
    # Views a block's output as images × channels × rows × columns.
    as_map: Step = _same
    before_pooling: Step = _same
    after_pooling: Step = _same


class _Trunk(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.forward = model.forward_features


def chain_of(model: Any) -> Chain:
    """A model of any other family is one block, and does its own pooling."""

    def head(values: Tensor) -> Tensor:
        pooled: Tensor = model.forward_head(values, pre_logits=True)
        return pooled

    if isinstance(model, ResNet):
        stem = [model.conv1, model.bn1, model.act1, model.maxpool]
        return Chain(_link(stem, [([], model.get_submodule(f"layer{n}")) for n in range(1, 5)]))
    if isinstance(model, ConvNeXt):
        blocks = _link([model.stem], [([s.downsample], s.blocks) for s in model.stages])
        return Chain(blocks, _same, model.norm_pre, lambda pooled: head(pooled[..., None, None]))
    if isinstance(model, SwinTransformer):
        blocks = _link([model.patch_embed], [([s.downsample], s.blocks) for s in model.layers])
        return Chain(blocks, lambda values: values.permute(0, 3, 1, 2), model.norm)
    if isinstance(model, MlpMixer):
        return Chain(_link([model.stem], [([], model.blocks)]), _tokens_as_map, model.norm)
    return Chain([_Trunk(model)], lambda pooled: pooled[..., None, None], head)


def _tokens_as_map(tokens: Tensor) -> Tensor:
    side = math.isqrt(tokens.shape[1])
    return tokens.transpose(1, 2).reshape(-1, tokens.shape[2], side, side)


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
