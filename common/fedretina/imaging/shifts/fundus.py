"""Shen et al.'s three degradations of a fundus photograph."""

import math

import cv2
import numpy as np

from fedretina.core.records import Array

_LIGHT_STRENGTH = {1: 0.4, 2: 0.7, 3: 1.0, 4: 1.25, 5: 1.5}
_TINTS = np.array([(141, 238, 238), (177, 195, 147)], np.float32) / 255


def uneven_light(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    """The light transmission disturbance: wrong exposure, a bright ring and a dark patch."""
    disturbed = _hole(_halo(_colour(levels, rng), rng), mask, rng)
    # Scaling the parameters instead could darken an image enough to lose its hole.
    return np.asarray(levels + _LIGHT_STRENGTH[severity] * (disturbed - levels))


def _colour(levels: Array, rng: np.random.Generator) -> Array:
    brightness = rng.uniform(0.7, 1.2)
    contrast = rng.uniform(0.6, 1.4)
    saturation = rng.uniform(0.6, 1.4)
    levels = _stretch(levels, 0, brightness)
    levels = _stretch(levels, round(float(_luma(levels).mean())), contrast)
    return _stretch(levels, _luma(levels), saturation)


def _stretch(levels: Array, pivot: Array | int, factor: float) -> Array:
    return np.asarray(np.floor(np.clip(pivot + factor * (levels - pivot), 0, 255)))


def _luma(levels: Array) -> Array:
    return np.asarray(np.rint(levels @ np.array([0.299, 0.587, 0.114], np.float32)))[..., None]


def _halo(levels: Array, rng: np.random.Generator) -> Array:
    side = len(levels)
    x, y = (whole_number(rng, side // 2 - side // 8, side // 2 + side // 8) for _ in "xy")
    x_reach, y_reach = max(x, side - x), max(y, side - y)
    inner = side * rng.uniform(0.75, 1)
    outer = side * rng.uniform(1, 2 * int(math.hypot(x_reach, y_reach)) / side) + max(x, y)
    tint = _TINTS[rng.integers(len(_TINTS))]

    ring = disc(side, x, y, int(outer / 2)) - disc(side, x, y, int(inner / 2))
    taps = int(abs(2 * max(x_reach, y_reach) - inner))
    ring = windowed_blur(ring, taps, taps, 2 * taps / 3)
    return np.asarray(np.minimum(levels + ring[..., None] * (levels.mean() * tint), 255))


def _hole(levels: Array, mask: Array, rng: np.random.Generator) -> Array:
    side = len(levels)
    diameter = whole_number(rng, 0.4 * side, 0.7 * side)
    x = whole_number(rng, side / 4, 3 * side / 4)
    y = whole_number(rng, 3 * side / 8, 5 * side / 8)
    # As in Shen's code, the sum takes in the halo outside the field of view.
    brightness = float(levels.sum()) / (255 * 3 * max(float(mask.sum()), 1))
    depth = rng.uniform(0.26, 0.262) + brightness * rng.uniform(0.05, 0.06)
    x_taps, y_taps = (whole_number(rng, 0.55 * diameter, 0.75 * diameter) for _ in "xy")
    if brightness <= 0.25:
        return levels

    hole = windowed_blur(disc(side, x, y, diameter // 2), x_taps, y_taps, 0.8 * max(x_taps, y_taps))
    return np.asarray(np.maximum(levels - 255 * depth * hole[..., None], 0))


# A window of three taps cannot narrow, so the weak severities mix the sharp image back in.
_BLURRED_SHARE = {1: 0.4, 2: 0.7, 3: 1.0, 4: 1.0, 5: 1.0}
_EXTRA_TAPS = {1: 0, 2: 0, 3: 0, 4: 2, 5: 4}
# In grey levels. Shen's equation has a noise term, but the code behind the paper adds none.
_NOISE = {4: 2.0, 5: 4.0}


def blur(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    """Shen et al.'s blur, as from poor focus or a cataract."""
    sigma = rng.uniform(5, 15)
    x_taps, y_taps = (whole_number(rng, sigma / 3, sigma / 2) + _EXTRA_TAPS[severity] for _ in "xy")
    scale = magnification(len(levels))
    x_taps, y_taps = (2 * round(scale * (taps // 2)) + 1 for taps in (x_taps, y_taps))
    blurred = windowed_blur(levels, x_taps, y_taps, scale * sigma)
    result = levels + _BLURRED_SHARE[severity] * (blurred - levels)
    if severity in _NOISE:
        result += _NOISE[severity] * rng.standard_normal(levels.shape, np.float32)
    return np.asarray(result)


_ARTIFACT_STRENGTH = {1: 0.4, 2: 0.7, 3: 1.0, 4: 2.0, 5: 3.0}


def artifacts(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    """Shen et al.'s retinal artifacts: small soft spots, as from dust on the lens."""
    side = len(levels)
    scale = magnification(side)
    for _ in range(whole_number(rng, 5, 10)):
        size = whole_number(rng, math.ceil(side / 100), side / 20)
        x, y = (whole_number(rng, size + 1, side - size - 1) for _ in "xy")
        sigma = 10 * scale + 1.6 * size
        x_taps, y_taps = (whole_number(rng, sigma / 5, sigma / 4) for _ in "xy")
        spot = windowed_blur(disc(side, x, y, size // 2), x_taps, y_taps, sigma)
        spot *= 255 * _ARTIFACT_STRENGTH[severity] * amplitude(size / scale)
        levels = np.clip(levels + spot[..., None], 0, 255)
    return levels


def amplitude(size: float) -> float:
    """A spot's brightness as a share of white, from its diameter in pixels. Negative above 39."""
    return (1.56 - 0.04 * size) * (1 - math.exp(-(0.5 + 0.04 * size) * 0.012 * size))


def magnification(side: int) -> float:
    """Shen's sizes in pixels suit sides up to their 512. In a larger image they grow with it."""
    return max(1, side / 512)


def whole_number(rng: np.random.Generator, low: float, high: float) -> int:
    """Uniform from ⌊low⌋ to ⌊high⌋, both included. A tiny image can leave only the first."""
    return int(rng.integers(int(low), max(int(low), int(high)), endpoint=True))


def disc(side: int, x: int, y: int, radius: int) -> Array:
    axis = np.arange(side, dtype=np.int32)
    return np.asarray((axis - x) ** 2 + (axis[:, None] - y) ** 2 <= radius**2, np.float32)


def windowed_blur(image: Array, x_taps: int, y_taps: int, sigma: float) -> Array:
    """A Gaussian cut to these widths, made odd. With Shen's large σ it is nearly a box filter."""
    return cv2.GaussianBlur(
        image, (x_taps | 1, y_taps | 1), sigma, borderType=cv2.BORDER_REFLECT_101
    ).reshape(image.shape)
