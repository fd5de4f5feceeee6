"""The light behind a B-scan, whose grey levels are logarithms of the detected intensity."""

import math

import cv2
import numpy as np

from fedretina.records import Array

# An exported scan does not record its display range; this is the one assumed from black to white.
DISPLAY_RANGE_DB = 40
_LEVELS_PER_E_FOLD = 255 / DISPLAY_RANGE_DB * 10 / math.log(10)


def to_intensity(levels: Array) -> Array:
    return np.asarray(np.exp(levels / _LEVELS_PER_E_FOLD))


def to_levels(intensity: Array) -> Array:
    return np.asarray(_LEVELS_PER_E_FOLD * np.log(intensity))


def transmission(loss_db: Array) -> Array:
    return np.asarray(np.exp(loss_db * (-math.log(10) / 10)), np.float32)


def background_level(levels: Array, mask: Array) -> float:
    """The detector's noise floor, read from the vitreous and the deep, empty part of the scan."""
    scanned = levels[::2, ::2][mask[::2, ::2] > 0]
    return float(np.quantile(scanned, 0.3)) if scanned.size else 0.0


def speckle_pattern(height: int, width: int, contrast: float, rng: np.random.Generator) -> Array:
    """Intensity factors, height × width × 1, with mean 1 and the contrast as their s.d.

    Contrast 1 is the fully developed speckle of a single frame; averaging frames lowers it.
    """
    noise = rng.standard_normal((height, width, 2), np.float32)
    # A grain is about a pixel in a scan of 500 rows. A thumbnail has averaged much of it away.
    contrast *= min(1, math.sqrt(height / 256))
    wave = cv2.GaussianBlur(noise, (0, 0), max(height, 50) / 800)
    power = np.square(wave[..., :1]) + np.square(wave[..., 1:])
    return np.asarray(1 - contrast + contrast / power.mean() * power)
