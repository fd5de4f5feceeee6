"""A 3 × 3 convolution with a quarter of the multiplications, after Lavin and Gray (2016).

A convolution is a product of polynomials. So a tile of 6 × 6 inputs and the kernel are both
evaluated at 6 × 6 points and multiplied there, and the tile's 4 × 4 outputs are interpolated.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

# With these and infinity, the rounding in float32 is about that of the plain sum.
_POINTS = (0, 1, -1, 0.5, -2)
_KERNEL, _OUTPUTS, _INPUTS = 3, 4, 6
# With fewer, the evaluations cost more than they save. With more, the fourfold weights are large.
_CHANNELS = range(64, 513)
# Enough rows for a fast matrix product, and few enough to stay in the CPU's cache.
_TILES_AT_ONCE = 200


def _evaluation(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values. At infinity it is the highest of them."""
    finite = torch.vander(torch.tensor(_POINTS, dtype=torch.float64), terms, increasing=True)
    return torch.vstack([finite, torch.eye(terms)[-1]])


def _along_both_sides(matrix: Tensor, tiles: Tensor) -> Tensor:
    """The first two axes of `tiles` are rows and columns. The others come out flattened."""
    terms = matrix.shape[1]
    return matrix @ (matrix @ tiles.reshape(terms, -1)).view(len(matrix), terms, -1)


class WinogradConvolution(nn.Module):
    """For float32 on a CPU. In bfloat16 the interpolation would leave too few bits."""

    @staticmethod
    def suits(plain: nn.Conv2d) -> bool:
        return (
            plain.kernel_size == (_KERNEL, _KERNEL)
            and plain.stride == plain.padding == plain.dilation == (1, 1)
            and (plain.groups, plain.padding_mode) == (1, "zeros")
            and plain.in_channels in _CHANNELS
            and plain.out_channels in _CHANNELS
        )

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self._to_points = torch.linalg.inv(_evaluation(_INPUTS)).T.float().contiguous()
        self._to_outputs = _evaluation(_OUTPUTS).T.float().contiguous()
        kernels = _along_both_sides(_evaluation(_KERNEL).float(), plain.weight.permute(2, 3, 1, 0))
        self._weight = kernels.view(_INPUTS**2, plain.in_channels, plain.out_channels)
        self._bias = torch.zeros(plain.out_channels) if plain.bias is None else plain.bias

    def forward(self, values: Tensor) -> Tensor:
        count, _, height, width = values.shape
        down, across = -(-height // _OUTPUTS), -(-width // _OUTPUTS)
        margins = (0, 0, 1, across * _OUTPUTS + 1 - width, 1, down * _OUTPUTS + 1 - height)
        result = values.new_empty(count, down, _OUTPUTS, across, _OUTPUTS, len(self._bias))
        # Equal parts, so that an image's last bits do not depend on its place in the batch.
        most = max(_TILES_AT_ONCE // (down * across), 1)
        step = max(size for size in range(1, most + 1) if count % size == 0)
        parts = zip(values.permute(0, 2, 3, 1).split(step), result.split(step), strict=True)
        for images, outputs in parts:
            padded = functional.pad(images, margins)
            tiles = padded.unfold(1, _INPUTS, _OUTPUTS).unfold(2, _INPUTS, _OUTPUTS)
            at_points = _along_both_sides(self._to_points, tiles.permute(4, 5, 0, 1, 2, 3))
            products = at_points.view(_INPUTS**2, -1, images.shape[3]) @ self._weight
            target = outputs.permute(2, 4, 0, 1, 3, 5)
            sums = _along_both_sides(self._to_outputs, products)
            torch.add(sums.view(target.shape), self._bias, out=target)
        whole = result.flatten(3, 4).flatten(1, 2)[:, :height, :width]
        return whole.contiguous().permute(0, 3, 1, 2)
