"""From decoded pixels to the square RGB picture that a backbone takes."""

from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image

from fedretina.records import Array

SIDE = 224


def resize(pixels: Array, side: int) -> Array:
    """The OCT paper's transform: the whole image, whatever its aspect ratio."""
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR))


_METHODS: Mapping[str, Callable[[Array, int], Array]] = {"resize": resize}


def preprocess(pixels: Array, method: str) -> Array:
    square = _METHODS[method](pixels, SIDE)
    return square if square.ndim == 3 else np.repeat(square[..., None], 3, axis=2)
