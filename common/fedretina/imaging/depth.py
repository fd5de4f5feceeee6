"""From samples of any depth to 8 bits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedretina.core.records import Array
from fedretina.imaging.picture import UnreadableImageError

# Devices put fewer bits into 16-bit samples without saying so. A true 16-bit picture would have
# to be all but black to pass for one of them. Not so for 14, which counts only if nearly filled.
_USUAL_DEPTHS = (8, 10, 12, 16)
# A scan's speckle reaches white. If its brightest sample is below this share, it was scaled down.
_DIM = 0.75
# But a thumbnail has lost its speckle, and a picture with fewer grey levels is all but blank.
_NARROWEST = 200
_FEWEST_LEVELS = 32
# White is at least this share of the brightest sample.
_OVERSHOT = 0.75

# The lowest and the highest sample.
Extremes = tuple[float, float]


@dataclass(frozen=True)
class Samples:
    """A picture as its file stores it."""

    values: Array
    # 16 says only how they are stored. Fractions of white have 1.
    bits: int = 16
    # Whether the lowest value is white.
    negative: bool = False

    def extremes(self) -> Extremes:
        lowest, highest = float(self.values.min()), float(self.values.max())
        if not (-(2**15) if self.values.dtype.kind == "i" else 0) <= lowest <= highest < 2**16:
            raise _too_deep()
        return lowest, highest


def to_8_bits(
    samples: Samples, *, brighten: bool = False, of_volume: Callable[[], Extremes] | None = None
) -> Array:
    """Scales by the depth, so that a dim picture stays dim unless it is to `brighten`.

    The frames of a volume share one scale. Its extremes are asked for only if they could matter.
    """
    values = samples.values
    brighten = brighten and values.shape[1] >= _NARROWEST
    plain = values.dtype == np.uint8 and samples.bits == 8 and not samples.negative
    if plain and not (brighten and values.max() < _DIM * 255):
        return values
    lowest, highest = samples.extremes()
    scale = _scale(samples, lowest, highest)
    settled = values.dtype.kind != "i" and (samples.bits < 16 or highest >= 2**14)
    if of_volume and (not settled or (brighten and scale.is_dim)):
        scale = _scale(samples, *of_volume())
    if values.dtype.kind == "i":
        values = np.maximum(values.astype(np.int64) + scale.offset, 0)
    fewest = _FEWEST_LEVELS / 255 if scale.bits == 1 else _FEWEST_LEVELS
    if brighten and scale.is_dim and scale.peak >= fewest:
        levels = scale.white - values.astype(np.float32) if samples.negative else values
        white = scale.peak if of_volume else _white(levels, scale.peak)
        return np.asarray(np.rint(np.clip(levels * (255 / white), 0, 255)), np.uint8)
    if scale.bits < 8:
        levels = np.rint(values * (255 / scale.white))
    else:
        levels = values.astype(np.uint16) >> (scale.bits - 8)
    # Lossy compression can overshoot the depth.
    pixels = np.asarray(np.minimum(levels, 255), np.uint8)
    return ~pixels if samples.negative else pixels


@dataclass(frozen=True)
class _Scale:
    # What makes signed samples start at 0.
    offset: int
    bits: int
    # How far the brightest sample is from black.
    peak: float

    @property
    def white(self) -> int:
        return (1 << self.bits) - 1

    @property
    def is_dim(self) -> bool:
        return self.peak < _DIM * self.white


def _scale(samples: Samples, lowest: float, highest: float) -> _Scale:
    offset, bits, kind = 0, samples.bits, samples.values.dtype.kind
    if kind == "f" and highest <= 1:
        bits = 1
    elif kind == "i" and -lowest <= highest / 4:
        # Many devices call their samples signed, and have only noise below zero.
        bits = bits if bits >= 16 else bits - 1
    elif kind == "i":
        # Black is the lowest value that the depth allows.
        if bits >= 16:
            reach = max(-lowest, highest + 1)
            bits = next((depth for depth in _USUAL_DEPTHS if reach <= 2 ** (depth - 1)), 16)
        offset = 1 << (bits - 1)
    if highest + offset >= 2**16:
        raise _too_deep()
    if bits >= 16 and _DIM * 2**14 <= highest + offset < 2**14:
        bits = 14
    elif bits >= 16:
        bits = next(depth for depth in _USUAL_DEPTHS if highest + offset < 2**depth)
    peak = 2**bits - 1 - max(lowest + offset, 0) if samples.negative else highest + offset
    return _Scale(offset, bits, peak)


def _white(levels: Array, peak: float) -> float:
    """JPEG overshoots beside the white that fills a border, which must come out white again."""
    border = np.concatenate([levels[0], levels[-1], levels[:, 0], levels[:, -1]])
    bright, counts = np.unique(border[border > _OVERSHOT * peak], return_counts=True)
    return float(bright[counts.argmax()]) if (counts > len(border) / 100).any() else peak


def _too_deep() -> UnreadableImageError:
    return UnreadableImageError("its values do not fit 16 bits; export it with 8 or 16")
