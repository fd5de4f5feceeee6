"""More speckle in an OCT scan, as when fewer frames are averaged."""

import numpy as np

from fedretina.imaging.shifts.oct_signal import speckle_pattern, to_levels
from fedretina.records import Array

_CONTRAST = {1: 0.2, 2: 0.35, 3: 0.55, 4: 0.75, 5: 0.95}


def degrade(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    height, width = mask.shape
    # Speckle multiplies the intensity, so it adds to the logarithm.
    return np.asarray(levels + to_levels(speckle_pattern(height, width, _CONTRAST[severity], rng)))
