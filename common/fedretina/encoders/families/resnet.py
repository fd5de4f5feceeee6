"""ResNets, and how one that will never train is rewritten to run sooner."""

from itertools import pairwise
from typing import Any

import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fedretina.encoders.network import Encoder, linked
from fedretina.encoders.winograd import WinogradConvolution


class ResNetEncoder(Encoder):
    family = ResNet

    def cut(self) -> list[nn.Module]:
        stem = [self.body.conv1, self.body.bn1, self.body.act1, self.body.maxpool]
        return linked(stem, [([], self.body.get_submodule(f"layer{n}")) for n in range(1, 5)])

    def normalized(self, pictures: Tensor) -> Tensor:
        if pictures.shape[3] == 1 and isinstance(self.body.conv1, _Stem):
            return pictures.permute(0, 3, 1, 2)
        return super().normalized(pictures)

    def freeze(self, kind: torch.dtype) -> None:
        _fold_batchnorm(self.body.requires_grad_(False))
        if isinstance(self.body.conv1, nn.Conv2d):
            self.body.conv1 = _Stem(self.body.conv1, self.mean, self.std, kind)
        self.blocks = self.cut()
        super().freeze(kind)
        if self.device.type == "cpu":
            _rewrite_convolutions(self.body, kind)


class _Stem(nn.Module):
    """The first convolution, which does a third of the work on the raw levels of a grey picture."""

    def __init__(self, colour: nn.Conv2d, mean: Tensor, std: Tensor, kind: torch.dtype) -> None:
        super().__init__()
        self.colour, self._kind = colour, kind
        # Levels are centred on a whole number, which bfloat16 holds exactly.
        self._centre = int(mean.mean())
        self._weight = (colour.weight / std[:, None, None]).sum(1, keepdim=True).to(kind)
        offset = (self._centre - mean) / std
        self._constant = (colour.weight * offset[:, None, None]).sum(1, keepdim=True), colour.bias
        self._offsets: dict[tuple[int, ...], Tensor] = {}

    def forward(self, values: Tensor) -> Tensor:
        if values.shape[1] == 3:
            return self.colour(values)  # type: ignore[no-any-return]
        geometry: Any = self.colour.stride, self.colour.padding
        if (size := tuple(values.shape[2:])) not in self._offsets:
            # What a picture at the centre level gives. Padding makes it differ along the border.
            with torch.autocast(values.device.type, enabled=False):
                flat = torch.ones(1, 1, *size, device=values.device)
                weight, bias = self._constant
                offsets = torch.conv2d(
                    flat, weight, None if bias is None else bias.float(), *geometry
                )
            self._offsets[size] = offsets.to(self._kind, memory_format=torch.channels_last)
        centred = (values.to(self._kind) - self._centre).to(memory_format=torch.channels_last)
        weight = self._weight.to(memory_format=torch.channels_last)
        return torch.conv2d(centred, weight, None, *geometry).add_(self._offsets[size])


class _Packed(nn.Module):
    """A convolution whose weights are put in oneDNN's layout once, not for every batch."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self._plain = plain
        self._weight: Tensor | None = None

    def forward(self, values: Tensor) -> Tensor:
        plain, operations = self._plain, torch.ops.mkldnn
        geometry = plain.padding, plain.stride, plain.dilation, plain.groups
        if self._weight is None:
            self._weight = operations._reorder_convolution_weight(
                plain.weight, *geometry, values.shape
            )
        result: Tensor = operations._convolution_pointwise(
            values, self._weight, plain.bias, *geometry, "none", [], ""
        )
        return result


def _fold_batchnorm(body: nn.Module) -> None:
    """In timm's ResNets, a BatchNorm that is listed right after a convolution also runs there."""
    for parent in list(body.modules()):
        children = list(parent.named_children())
        for (first, convolution), (second, norm) in pairwise(children):
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
                setattr(parent, second, nn.Identity())


def _rewrite_convolutions(body: nn.Module, kind: torch.dtype) -> None:
    for name, parent in list(body.named_modules()):
        for child, module in parent.named_children():
            if name.startswith("layer") and type(module) is nn.Conv2d and child.startswith("conv"):
                if kind == torch.float32 and WinogradConvolution.suits(module):
                    setattr(parent, child, WinogradConvolution(module))
                elif _can_pack(kind):
                    setattr(parent, child, _Packed(module))


def _can_pack(kind: torch.dtype) -> bool:
    """The operators are those of torch's own compiler, and not in every build."""
    operations = torch.ops.mkldnn
    if not (torch.backends.mkldnn.is_available() and hasattr(operations, "_convolution_pointwise")):
        return False
    return kind == torch.float32 or bool(operations._is_mkldnn_bf16_supported())
