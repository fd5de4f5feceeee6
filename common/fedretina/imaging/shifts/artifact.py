"""Shen et al.'s retinal artifacts: small soft spots, as from dust on the lens."""

import math

import numpy as np

from fedretina.imaging.shifts.shen import disc, magnification, whole_number, windowed_blur
from fedretina.records import Array

_STRENGTH = {1: 0.4, 2: 0.7, 3: 1.0, 4: 2.0, 5: 3.0}


def degrade(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    side = len(levels)
    scale = magnification(side)
    for _ in range(whole_number(rng, 5, 10)):
        size = whole_number(rng, math.ceil(side / 100), side / 20)
        x, y = (whole_number(rng, size + 1, side - size - 1) for _ in "xy")
        sigma = 10 * scale + 1.6 * size
        x_taps, y_taps = (whole_number(rng, sigma / 5, sigma / 4) for _ in "xy")
        spot = windowed_blur(disc(side, x, y, size // 2), x_taps, y_taps, sigma)
        spot *= 255 * _STRENGTH[severity] * amplitude(size / scale)
        levels = np.clip(levels + spot[..., None], 0, 255)
    return levels


def amplitude(size: float) -> float:
    """A spot's brightness as a share of white, from its diameter in pixels. Negative above 39."""
    return (1.56 - 0.04 * size) * (1 - math.exp(-(0.5 + 0.04 * size) * 0.012 * size))
