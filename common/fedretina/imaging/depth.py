"""From samples of any depth to 8 bits."""

import numpy as np

from fedretina.core.records import Array
from fedretina.imaging.picture import UnreadableImageError

# Devices put fewer bits into 16-bit samples without saying so. A true 16-bit picture would have
# to be all but black to pass for one of them, which is why 14 is not among these.
_USUAL_DEPTHS = (8, 10, 12, 16)


def to_8_bits(samples: Array, bits: int = 16) -> Array:
    """Scales by the depth, never by the picture's own range: a dim scan stays dim."""
    if not 0 <= samples.min() <= (brightest := samples.max()) < 2**16:
        raise UnreadableImageError("its values do not fit 16 bits; export it with 8 or 16")
    if samples.dtype.kind == "f" and brightest <= 1:
        return np.asarray(np.rint(samples * 255), np.uint8)
    if bits < 8:
        return np.asarray(np.rint(samples * (255 / (2**bits - 1))), np.uint8)
    if bits >= 16:
        bits = next(depth for depth in _USUAL_DEPTHS if brightest < 2**depth)
    # Lossy compression can overshoot the depth.
    return np.asarray(np.minimum(samples.astype(np.uint16) >> (bits - 8), 255), np.uint8)


def signed_to_8_bits(samples: Array, bits: int) -> Array:
    """Black is the lowest value that the depth allows, if the picture uses negative ones."""
    lowest, highest = int(samples.min()), int(samples.max())
    # Many devices call their samples signed, and have only noise below zero.
    if -lowest <= highest / 4:
        return to_8_bits(np.maximum(samples, 0), bits if bits >= 16 else bits - 1)
    if bits >= 16:
        reach = max(-lowest, highest + 1)
        bits = next((depth for depth in _USUAL_DEPTHS if reach <= 2 ** (depth - 1)), 16)
    return to_8_bits(samples.astype(np.int64) + 2 ** (bits - 1), bits)
