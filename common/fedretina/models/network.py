"""A backbone in torch: from 8-bit pictures to pooled features."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Self

import timm
import torch
from torch import Tensor, nn

from fedretina.errors import InputError
from fedretina.imaging.preprocess import SIDE
from fedretina.models.backbone import Backbone
from fedretina.models.stages import chain_of
from fedretina.records import Tensors

TAPPED_BLOCKS = 5


class Network:
    def __init__(self, body: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        self.body = body.eval()
        self.chain = chain_of(body)
        self.device = next(body.parameters()).device
        self._mean = 255 * torch.tensor(mean, device=self.device)
        self._std = 255 * torch.tensor(std, device=self.device)

    @classmethod
    def load(cls, backbone: Backbone, device: str) -> Self:
        architecture = backbone.spec.architecture
        body = bare_model(architecture.name)
        assign(body, backbone.tensors())
        body.to(choose_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(body, architecture.mean, architecture.std)

    def features(self, pictures: Tensor) -> Tensor:
        """The row that the cache holds: every tapped block's mean, the final features last."""
        earlier, activations = self.up_to_last_block(pictures)
        return torch.cat([*earlier, self.last_block(activations)], dim=1)

    def up_to_last_block(self, pictures: Tensor) -> tuple[list[Tensor], Tensor]:
        """The earlier blocks' pooled outputs, and the last block's input."""
        values = ((pictures.to(self.device) - self._mean) / self._std).permute(0, 3, 1, 2)
        pooled = []
        for left, block in zip(
            range(len(self.chain.blocks), 1, -1), self.chain.blocks, strict=False
        ):
            values = block(values)
            if left <= TAPPED_BLOCKS:
                pooled.append(values.mean(self.chain.positions, dtype=torch.float32))
        return pooled, values

    def last_block(self, activations: Tensor) -> Tensor:
        outputs = self.chain.blocks[-1](activations).float()
        with torch.autocast(self.device.type, enabled=False):
            final: Tensor = self.chain.finish(outputs)
        return final

    def widths(self) -> dict[str, int]:
        with torch.inference_mode():
            earlier, activations = self.up_to_last_block(torch.zeros(1, SIDE, SIDE, 3))
            final = self.last_block(activations).shape[1]
        return {"final": final, "blocks": final + sum(block.shape[1] for block in earlier)}

    def computing_in(self, precision: str) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=precision == "bfloat16")


def bare_model(name: str) -> nn.Module:
    """The architecture without a classifier; its weights are random until they are assigned."""
    fixed = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    size = {"img_size": SIDE} if fixed else {}
    return timm.create_model(name, pretrained=False, num_classes=0, **size)  # type: ignore[arg-type]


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
