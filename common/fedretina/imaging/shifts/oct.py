"""Three degradations of a B-scan, whose grey levels are logarithms of the detected intensity."""

import math

import cv2
import numpy as np

from fedretina.core.records import Array

_SPECKLE_CONTRAST = {1: 0.2, 2: 0.35, 3: 0.55, 4: 0.75, 5: 0.95}


def speckle(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    """More speckle in an OCT scan, as when fewer frames are averaged."""
    height, width = mask.shape
    # Speckle multiplies the intensity, so it adds to the logarithm.
    return np.asarray(
        levels + to_levels(speckle_pattern(height, width, _SPECKLE_CONTRAST[severity], rng))
    )


_LOSS_DB = {1: 2, 2: 4, 3: 6, 4: 9, 5: 12}
_NOISE_CONTRAST = 0.6


def weak_signal(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    """Less light from the retina, as through a cataract: tissue sinks towards the noise floor."""
    height, width = mask.shape
    # A beam that is off centre in the pupil loses more on one side.
    unevenness = 1 + rng.uniform(-0.3, 0.3) * np.linspace(-1, 1, width)
    kept = transmission(_LOSS_DB[severity] * unevenness)[:, None]
    floor = to_intensity(np.array(background_level(levels, mask), np.float32))
    noise = floor * speckle_pattern(height, width, _NOISE_CONTRAST, rng)
    # The detector's noise does not dim with the signal, so what was lost of it is put back.
    return to_levels(kept * to_intensity(levels) + (1 - kept) * noise)


_SHADOW_DB = {1: 3, 2: 6, 3: 10, 4: 15, 5: 22}
_VESSEL_DEPTH = 0.025  # below the surface, as a share of the scan's height


def vessel_shadows(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    """Dark columns in an OCT scan, where blood near the retina's surface blocks the beam."""
    height, width = mask.shape
    background = background_level(levels, mask)
    depth = np.arange(height)[:, None] - _surface_rows(levels, mask, background)
    beneath = np.clip(depth / (_VESSEL_DEPTH * height) - 0.5, 0, 1).astype(np.float32)
    kept = transmission(_SHADOW_DB[severity] * _blood(width, rng) * beneath)[..., None]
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
