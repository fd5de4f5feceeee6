"""A backbone in torch: from 8-bit pictures to pooled features."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Self

import timm
import torch
from torch import Tensor, nn

from fedretina.core.errors import InputError
from fedretina.core.records import Tensors
from fedretina.encoders.backbone import Architecture, Backbone
from fedretina.encoders.families import chain_of
from fedretina.settings.pipeline import SIDE, Pooling

TAPPED_BLOCKS = 5
# The s.d. of centre pooling's bell, as a share of the image's width.
_CENTRE_SPREAD = 0.2


class Network:
    def __init__(
        self,
        body: nn.Module,
        mean: Sequence[float],
        std: Sequence[float],
        pooling: Pooling = "mean",
    ) -> None:
        self.body = body.eval()
        self.chain = chain_of(body)
        self.pooling = pooling
        self.device = next(body.parameters()).device
        self._mean = 255 * torch.tensor(mean, device=self.device)
        self._std = 255 * torch.tensor(std, device=self.device)

    @classmethod
    def load(cls, backbone: Backbone, device: str, pooling: Pooling) -> Self:
        architecture = backbone.spec.architecture
        body = bare_model(architecture.name)
        assign(body, backbone.tensors())
        body.to(choose_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(body, architecture.mean, architecture.std, pooling)

    def features(self, pictures: Tensor) -> Tensor:
        """The row that the cache holds: every tapped block pooled, the final features last."""
        earlier, activations = self.up_to_last_block(pictures)
        return torch.cat([*earlier, self.last_block(activations)], dim=1)

    def normalized(self, pictures: Tensor) -> Tensor:
        """From images × rows × columns × RGB in 0–255 to the first block's input."""
        return ((pictures.to(self.device) - self._mean) / self._std).permute(0, 3, 1, 2)

    def up_to_last_block(self, pictures: Tensor) -> tuple[list[Tensor], Tensor]:
        """The earlier blocks' pooled outputs, and the last block's input."""
        values, pooled = self.normalized(pictures), []
        for left, block in zip(
            range(len(self.chain.blocks), 1, -1), self.chain.blocks, strict=False
        ):
            values = block(values)
            if left <= TAPPED_BLOCKS:
                pooled.append(self.pool(values))
        return pooled, values

    def last_block(self, activations: Tensor) -> Tensor:
        outputs = self.chain.blocks[-1](activations).float()
        with torch.autocast(self.device.type, enabled=False):
            return self.chain.after_pooling(self.pool(self.chain.before_pooling(outputs)))

    def pool(self, outputs: Tensor) -> Tensor:
        columns = self.chain.as_map(outputs).mean(2, dtype=torch.float32)
        return (columns * self.column_weights(columns.shape[2])).sum(2)

    def column_weights(self, count: int) -> Tensor:
        """They sum to 1. Centre pooling favours the middle, where a B-scan has its fovea."""
        offsets = (torch.arange(count, device=self.device) + 0.5) / count - 0.5
        spread = _CENTRE_SPREAD if self.pooling == "centre" else math.inf
        return torch.softmax(-((offsets / spread) ** 2) / 2, dim=0)

    def architecture(self, name: str, mean: Sequence[float], std: Sequence[float]) -> Architecture:
        with torch.inference_mode():
            earlier, activations = self.up_to_last_block(torch.zeros(1, SIDE, SIDE, 3))
            final = self.last_block(activations).shape[1]
        before = {id(p) for block in self.chain.blocks[:-1] for p in block.parameters()}
        last = [key for key, p in self.body.named_parameters() if id(p) not in before]
        return Architecture(
            name=name,
            mean=mean,
            std=std,
            widths={"final": final, "blocks": final + sum(block.shape[1] for block in earlier)},
            fixed_size=_has_fixed_size(name),
            last_block=tuple(last) if before else (),
        )

    def computing_in(self, precision: str) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=precision == "bfloat16")


def bare_model(name: str) -> nn.Module:
    """The architecture without a classifier; its weights are random until they are assigned."""
    size = {"img_size": SIDE} if _has_fixed_size(name) else {}
    return timm.create_model(name, pretrained=False, num_classes=0, **size)  # type: ignore[arg-type]


def _has_fixed_size(name: str) -> bool:
    return bool(getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False))


def tensors_of(module: nn.Module) -> Tensors:
    """Weights and running statistics. BatchNorm's step counters affect nothing, and stay out."""
    state = module.state_dict().items()
    return {k: v.cpu().contiguous().numpy().copy() for k, v in state if v.is_floating_point()}


def assign(module: nn.Module, tensors: Tensors) -> None:
    state = module.state_dict()
    for name, values in tensors.items():
        state[name].copy_(torch.tensor(values))


def choose_device(device: str) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    chosen = torch.device(device)
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device cannot be {device!r}: torch finds no such GPU. Use cpu.")
    return chosen
