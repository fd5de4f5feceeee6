"""Dark columns in an OCT scan, where blood near the retina's surface blocks the beam."""

import cv2
import numpy as np

from fedretina.imaging.shifts.oct_signal import (
    background_level,
    to_intensity,
    to_levels,
    transmission,
)
from fedretina.records import Array

_LOSS_DB = {1: 3, 2: 6, 3: 10, 4: 15, 5: 22}
_VESSEL_DEPTH = 0.025  # below the surface, as a share of the scan's height


def degrade(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    height, width = mask.shape
    background = background_level(levels, mask)
    depth = np.arange(height)[:, None] - _surface_rows(levels, mask, background)
    beneath = np.clip(depth / (_VESSEL_DEPTH * height) - 0.5, 0, 1).astype(np.float32)
    kept = transmission(_LOSS_DB[severity] * _blood(width, rng) * beneath)[..., None]
    # Only the signal is shadowed, not the noise floor under it.
    floor = to_intensity(np.minimum(levels, background))
    return to_levels(floor + kept * (to_intensity(levels) - floor))


def _blood(width: int, rng: np.random.Generator) -> Array:
    """For each column, the thickness of blood that the beam crosses; 1 for the densest vessel."""
    count = rng.integers(4, 8, endpoint=True)
    centres = np.rint(rng.uniform(0.05, 0.95, (count, 1)) * (width - 1))
    radii = np.maximum(rng.uniform(0.007, 0.02, (count, 1)) * width, 0.5)
    densities = rng.uniform(0.7, 1, (count, 1))
    chords = np.sqrt(np.maximum(1 - ((np.arange(width) - centres) / radii) ** 2, 0))
    return np.asarray((densities * chords).max(axis=0), np.float32)


def _surface_rows(levels: Array, mask: Array, background: float) -> Array:
    """For each column, the first row that is clearly brighter than the background."""
    height, width = mask.shape
    signal = np.maximum(levels.mean(axis=2) - background, 0) * mask
    smooth = cv2.blur(signal, (width // 30 | 1, height // 60 | 1))
    return np.asarray((smooth > 0.35 * smooth.max(axis=0)).argmax(axis=0))
