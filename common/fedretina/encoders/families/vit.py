"""Vision transformers, whose patch tokens form a map as a convolutional network's outputs do."""

from typing import Any

import torch
from timm.layers.layer_scale import LayerScale
from timm.layers.mlp import Mlp
from timm.layers.patch_embed import PatchEmbed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from fedretina.encoders.network import Encoder, linked


class VisionTransformerEncoder(Encoder):
    family = VisionTransformer

    @classmethod
    def suits(cls, body: Any) -> bool:
        plain = type(body) is VisionTransformer and type(body.patch_embed) is PatchEmbed
        return plain and body.pos_embed is not None

    def cut(self) -> list[nn.Module]:
        self.size, self.patch = None, self.body.patch_embed.patch_size[0]
        # A model that was trained on the mean of its tokens has its last norm after that mean.
        self._norm = (
            self.body.fc_norm if isinstance(self.body.norm, nn.Identity) else self.body.norm
        )
        return linked([_Entrance(self.body)], [([], self.body.blocks)])

    def tapped(self) -> list[int]:
        """At a half, two thirds and five sixths of its depth: neighbours say nearly the same."""
        depth = len(self.blocks)
        return sorted({depth * sixths // 6 - 1 for sixths in (3, 4, 5)} - {-1})

    def as_map(self, outputs: Tensor) -> Tensor:
        patches = outputs[:, self.body.num_prefix_tokens :]
        return torch.unflatten(patches.transpose(1, 2), 2, self.body.patch_embed.grid_size)

    def at_tap(self, outputs: Tensor) -> Tensor:
        """A few tokens are far longer than the rest, and would be all that a mean showed."""
        return functional.layer_norm(outputs.float(), outputs.shape[-1:], eps=1e-6)

    def before_pooling(self, outputs: Tensor) -> Tensor:
        normalized: Tensor = self._norm(outputs)
        return normalized

    def freeze(self, kind: torch.dtype) -> None:
        self.body.requires_grad_(False)
        for block in self.body.blocks:
            if type(block) is Block and type(block.mlp) is Mlp:
                block.ls1 = _folded(block.ls1, block.attn.proj)
                block.ls2 = _folded(block.ls2, block.mlp.fc2)
        super().freeze(kind)


class _Entrance(nn.Module):
    """From pixels to the first block's tokens."""

    def __init__(self, body: Any) -> None:
        super().__init__()
        self.patches, self.norm, self._placed = body.patch_embed, body.norm_pre, body._pos_embed
        self.tokens = nn.ParameterList(body.parameters(recurse=False))

    def forward(self, pixels: Tensor) -> Tensor:
        tokens: Tensor = self.norm(self._placed(self.patches(pixels)))
        return tokens


def _folded(scale: Any, linear: Any) -> Any:
    """A scale for each channel becomes part of the layer before it."""
    if type(scale) is not LayerScale or type(linear) is not nn.Linear or linear.bias is None:
        return scale
    linear.weight.mul_(scale.gamma[:, None])
    linear.bias.mul_(scale.gamma)
    return nn.Identity()
