"""Less light back from the retina, as through a cataract: tissue sinks towards the noise floor."""

import numpy as np

from fedretina.imaging.shifts.oct_signal import (
    background_level,
    speckle_pattern,
    to_intensity,
    to_levels,
    transmission,
)
from fedretina.records import Array

_LOSS_DB = {1: 2, 2: 4, 3: 6, 4: 9, 5: 12}
_NOISE_CONTRAST = 0.6


def degrade(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    height, width = mask.shape
    # A beam that is off centre in the pupil loses more on one side.
    unevenness = 1 + rng.uniform(-0.3, 0.3) * np.linspace(-1, 1, width)
    kept = transmission(_LOSS_DB[severity] * unevenness)[:, None]
    floor = to_intensity(np.array(background_level(levels, mask), np.float32))
    noise = floor * speckle_pattern(height, width, _NOISE_CONTRAST, rng)
    # The detector's noise does not dim with the signal, so what was lost of it is put back.
    return to_levels(kept * to_intensity(levels) + (1 - kept) * noise)
