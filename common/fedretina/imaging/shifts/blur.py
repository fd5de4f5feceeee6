"""Shen et al.'s blur, as from poor focus or a cataract."""

import numpy as np

from fedretina.imaging.shifts.shen import magnification, whole_number, windowed_blur
from fedretina.records import Array

# A window of three taps cannot narrow, so the weak severities mix the sharp image back in.
_BLURRED_SHARE = {1: 0.4, 2: 0.7, 3: 1.0, 4: 1.0, 5: 1.0}
_EXTRA_TAPS = {1: 0, 2: 0, 3: 0, 4: 2, 5: 4}
# In grey levels. Shen's equation has a noise term, but the code behind the paper adds none.
_NOISE = {4: 2.0, 5: 4.0}


def degrade(levels: Array, mask: Array, severity: int, rng: np.random.Generator) -> Array:
    sigma = rng.uniform(5, 15)
    x_taps, y_taps = (whole_number(rng, sigma / 3, sigma / 2) + _EXTRA_TAPS[severity] for _ in "xy")
    scale = magnification(len(levels))
    x_taps, y_taps = (2 * round(scale * (taps // 2)) + 1 for taps in (x_taps, y_taps))
    blurred = windowed_blur(levels, x_taps, y_taps, scale * sigma)
    result = levels + _BLURRED_SHARE[severity] * (blurred - levels)
    if severity in _NOISE:
        result += _NOISE[severity] * rng.standard_normal(levels.shape, np.float32)
    return np.asarray(result)
