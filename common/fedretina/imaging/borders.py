"""Cuts off the plain frame that a viewer or a document puts round a picture."""

import numpy as np

from fedretina.core.records import Array

_TOLERANCE = 8  # levels, for the ripples of JPEG
_WIDEST_BAR = 0.2
_SAMPLES = 32


def unframed(pixels: Array) -> Array:
    """Without the pairs of opposite bars that have the first corner's colour."""
    corner = pixels[0, 0].astype(np.int16)
    return pixels[_between_bars(pixels, corner), _between_bars(pixels.swapaxes(0, 1), corner)]


def _between_bars(lines: Array, colour: Array) -> slice:
    sample = lines[:, :: max(1, lines.shape[1] // _SAMPLES)]
    if np.abs(sample[[0, -1]] - colour).max() > _TOLERANCE:
        return slice(None)
    plain = (np.abs(sample - colour) <= _TOLERANCE).reshape(len(lines), -1).all(axis=1)
    # A little more, for the frame's soft edge.
    before, after = (int(side.argmin()) + 1 + len(lines) // 200 for side in (plain, plain[::-1]))
    if max(before, after) > _WIDEST_BAR * len(lines):
        return slice(None)
    return slice(before, -after)
