"""Shen et al.'s light transmission disturbance: wrong exposure, a bright ring and a dark patch."""

import math

import numpy as np

from fedretina.imaging.shifts.shen import disc, whole_number, windowed_blur
from fedretina.records import Array

_STRENGTH = {1: 0.4, 2: 0.7, 3: 1.0, 4: 1.25, 5: 1.5}
_TINTS = np.array([(141, 238, 238), (177, 195, 147)], np.float32) / 255


def degrade(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    disturbed = _hole(_halo(_colour(levels, rng), rng), mask, rng)
    # Scaling the parameters instead could darken an image enough to lose its hole.
    return np.asarray(levels + _STRENGTH[severity] * (disturbed - levels))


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
