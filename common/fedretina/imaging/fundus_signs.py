"""Measures whether a picture shows a retina in colour, lit well enough to see its vessels."""

from typing import NamedTuple

import cv2
import numpy as np

from fedretina.core.records import Array

SIDE = 224
_SEARCH_SIDE = 96
_BRIGHTEST_BLACK = 40
_RIM = 9  # pixels, left out because the aperture's edge is no part of the eye
_TINY = 1e-3


class Signs(NamedTuple):
    """Levels run from 0 to 255, and are taken inside the field of view."""

    # The median colour, and the brightest channel at the brightest spot: usually the optic disc.
    red: float
    green: float
    blue: float
    highlight: float
    # The contrast of the clearest dark lines in the green channel, in levels.
    vessels: float
    # That contrast over the one of bright lines, of edges, and of the background's grain.
    over_bright_lines: float
    over_edges: float
    over_grain: float
    # How much more of the green light than of the red those lines absorb, as blood does.
    blood: float
    # The slope of brightness that a tenth of the field exceeds, as a share of the median.
    roughness: float
    # The mean departure from the median's proportions of red, green and blue.
    motley: float


def measure(pixels: Array) -> Signs:
    rgb, inside = _field(pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB))
    planes = [_smooth(plane.astype(np.float32), 1) for plane in cv2.split(rgb)]
    # Every second row and column is sample enough of what has been smoothed.
    inside[1::2] = inside[:, 1::2] = 0
    sample = np.flatnonzero(inside if inside.any() else inside + 1)
    colours = np.array([plane.take(sample) for plane in planes])
    median = np.sort(colours)[:, len(sample) // 2] + 1
    shares = colours / (colours.sum(axis=0) + 30) - (median / (median.sum() + 30))[:, None]

    brightness = (planes[0] + planes[1] + planes[2]) / 3
    slope = np.hypot(*(cv2.Sobel(brightness, -1, x, 1 - x).take(sample) / 8 for x in (0, 1)))
    dark, bright = (_lines(planes[1], sign).take(sample) for sign in (1, -1))
    vessels = _strongest(dark)
    in_red = _strongest(_lines(planes[0], 1).take(sample))
    red, green, blue = median.tolist()
    return Signs(
        red=red,
        green=green,
        blue=blue,
        highlight=_quantile(colours.max(axis=0), 0.995),
        vessels=vessels,
        over_bright_lines=vessels / _strongest(bright),
        over_edges=vessels / _strongest(slope),
        over_grain=vessels / (_quantile(dark, 0.5) + _TINY),
        blood=float(vessels / median[1] / (in_red / median[0])),
        roughness=float(_quantile(slope, 0.9) / median.mean()),
        motley=float(np.abs(shares).sum(axis=0).mean()),
    )


def _field(rgb: Array) -> tuple[Array, Array]:
    """The field of view, SIDE pixels long, and its mask. It may have any outline and surround."""
    small = cv2.medianBlur(cv2.resize(rgb, (_SEARCH_SIDE, _SEARCH_SIDE)), 3)
    corners = sorted(small[[0, 0, -1, -1], [0, -1, 0, -1]].tolist(), key=max)
    # A crop may leave a single black corner. Without one, the surround may be grey or white.
    surround = corners[0 if max(corners[0]) < _BRIGHTEST_BLACK else 2]
    apart = np.maximum.reduce(cv2.split(cv2.absdiff(small, np.full_like(small, surround))))
    lit = (apart > max(2, apart.mean() / 5)).astype(np.uint8)
    outlines, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = max(map(cv2.convexHull, outlines), key=cv2.contourArea, default=None)
    if hull is None or cv2.contourArea(hull) < lit.size / 6:
        hull = np.array([[[0, 0]], [[0, 1]], [[1, 1]], [[1, 0]]], np.int32) * (_SEARCH_SIDE - 1)

    x, y, width, height = cv2.boundingRect(hull)
    down, across = np.array(rgb.shape[:2]) / _SEARCH_SIDE
    crop = rgb[
        int(y * down) : int((y + height) * down) + 1,
        int(x * across) : int((x + width) * across) + 1,
    ]
    size = [max(SIDE // 4, round(n * SIDE / max(crop.shape))) for n in crop.shape[1::-1]]
    mask = np.zeros(size[::-1], np.uint8)
    outline = ((hull - (x, y) + 0.5) * size / (width, height)).astype(np.int32)
    cv2.fillConvexPoly(mask, outline, (1,))
    cv2.polylines(mask, [outline], True, (0,), 2 * _RIM)
    # Halving is the one exact way of averaging over areas that OpenCV does quickly.
    twice = cv2.INTER_AREA if max(crop.shape) > 4 * SIDE else cv2.INTER_LINEAR
    crop = cv2.resize(crop, (2 * size[0], 2 * size[1]), interpolation=twice)
    return cv2.resize(crop, size, interpolation=cv2.INTER_AREA), mask


def _lines(plane: Array, sign: int) -> Array:
    """Valleys, or with a negative sign ridges, that keep their direction as grain does not.

    This is the Hessian's directional part, averaged along the line.
    """
    across, down = cv2.Sobel(plane, -1, 2, 0, ksize=1), cv2.Sobel(plane, -1, 0, 2, ksize=1)
    wanted = sign * (across + down) > 0
    parts = (across - down, cv2.Sobel(plane, -1, 1, 1, scale=0.5))
    return cv2.magnitude(*(_smooth(part * wanted, 2) for part in parts))


def _smooth(plane: Array, sigma: int) -> Array:
    return cv2.GaussianBlur(plane, (4 * sigma + 1, 4 * sigma + 1), sigma)


def _quantile(values: Array, share: float) -> float:
    return float(np.sort(values)[int(share * len(values))])


def _strongest(values: Array) -> float:
    """The mean of the top 3%: less than the share of a retina that vessels cover."""
    return float(np.sort(values)[int(0.97 * len(values)) :].mean()) + _TINY
