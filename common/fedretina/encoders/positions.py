"""A vision transformer's table of positions, which is what ties it to one size of input."""

import math
from typing import Any

import torch
from timm.layers.pos_embed import resample_abs_pos_embed

from fedretina.core.records import Array


def trained_size(rows: int, body: Any) -> tuple[int, int]:
    """The square input of a table with that many rows, a few of which may be for other tokens."""
    side = math.isqrt(rows) * body.patch_embed.patch_size[0]
    return side, side


def resampled_positions(table: Array, body: Any) -> Array:
    """From the table as it was trained, in one step, to the size that `body` was built for."""
    others = 0 if body.no_embed_class else body.num_prefix_tokens
    side = math.isqrt(table.shape[1] - others)
    grid = list(body.patch_embed.grid_size)
    resampled: torch.Tensor = resample_abs_pos_embed(torch.tensor(table), grid, [side] * 2, others)
    return resampled.numpy()
