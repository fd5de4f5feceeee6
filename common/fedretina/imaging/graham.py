"""Graham's preprocessing: subtract the local mean colour, so that lighting matters less."""

import math

import cv2
import numpy as np

from fedretina.core.records import Array

_GREY = 128


def graham(pixels: Array, side: int) -> Array:
    """The popular variant, which the fundus paper uses: no circle, and σ = 10 at any side."""
    rgb = _rgb(pixels)
    rows, columns = kept_lines(rgb)
    rgb = rgb.compress(rows, axis=0).compress(columns, axis=1)
    return _subtract_local_mean(cv2.resize(rgb, (side, side)), sigma=10)


def kept_lines(rgb: Array) -> tuple[Array, Array]:
    """Which rows and which columns `graham` stretches over its square."""
    lit = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) > 7
    # In a very dark photograph only the optic disc is lit, and it must not fill the result.
    if max(lit.max(axis=1).sum(), lit.max(axis=0).sum()) < min(lit.shape) / 2:
        lit[:] = True
    return lit.max(axis=1), lit.max(axis=0)


def graham_original(pixels: Array, side: int) -> Array:
    """Graham's own of 2015, with the eye scaled to a radius of side / 2 on a grey square."""
    rgb = _rgb(pixels)
    middle = rgb[len(rgb) // 2].sum(axis=1)
    diameter = int(np.count_nonzero(middle > middle.mean() / 10)) or len(middle)
    # Nothing farther out reaches the result, and a misjudged diameter would enlarge it hugely.
    rgb = _centre(rgb, diameter)
    height, width = (max(1, round(n * side / diameter)) for n in rgb.shape[:2])
    radius = side / 2
    detail = _subtract_local_mean(cv2.resize(rgb, (width, height)), radius / 30)

    square = np.full((side, side, 3), _GREY, np.uint8)
    top, left = (side - height) // 2, (side - width) // 2
    square[top : top + height, left : left + width] = detail
    offsets = (np.arange(side) - side // 2) ** 2
    square[offsets + offsets[:, None] > math.floor(0.9 * radius) ** 2] = _GREY
    return square


def _rgb(pixels: Array) -> Array:
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def _centre(rgb: Array, limit: int) -> Array:
    top, left = (max(0, (n - limit) // 2) for n in rgb.shape[:2])
    return rgb[top : top + limit, left : left + limit]


def _subtract_local_mean(rgb: Array, sigma: float) -> Array:
    # GaussianBlur's own taps, without its fixed-point arithmetic, which is seven times slower.
    taps = cv2.getGaussianKernel(round(6 * sigma + 1) | 1, sigma, cv2.CV_32F)
    return cv2.addWeighted(rgb, 4, cv2.sepFilter2D(rgb, -1, taps, taps), -4, _GREY)
