"""Finds the retina in a B-scan, straightens it, and cuts away the empty space around it."""

import cv2
import numpy as np
from numpy.polynomial import polynomial
from PIL import Image

from fedretina.core.records import Array
from fedretina.core.seeding import generator

_WHITE = 240
# The band that is kept, as a share of the scan's height, and where the retina's centre lies in it.
_BAND = 0.5
_CENTRE = 0.56
_PROFILE_SIZE = (64, 128)
# The rows of a whole Spectralis scan, and the columns of its narrowest.
_WHOLE_ROWS, _FEWEST_COLUMNS = 496, 384
# In the median column, tissue spans a smaller share of a whole scan's rows, at any size or tilt.
_CROPPED_SPAN = 0.38
_PATCH = (8, 32)
# In rows: tissue ends sharply towards the vitreous, and fades slowly below the choroid.
_FADE_ABOVE, _FADE_BELOW = 8, 45


def white_wedges(grey: Array) -> Array:
    """Where the export filled the border with white after aligning the scan."""
    if max(grey[0].max(), grey[-1].max(), grey[:, 0].max(), grey[:, -1].max()) < _WHITE:
        return np.zeros(grey.shape, bool)
    count, labelled = cv2.connectedComponents((grey >= _WHITE).astype(np.uint8), connectivity=4)
    regions: Array = labelled
    at_border = np.zeros(count, np.uint8)
    at_border[np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])] = 1
    at_border[0] = 0
    # Widened, to take the grey seam that JPEG leaves along a wedge's edge.
    return np.asarray(cv2.dilate(at_border.take(regions), np.ones((5, 5), np.uint8)) > 0)


def as_grey(pixels: Array) -> Array:
    return pixels if pixels.ndim == 2 else np.asarray(Image.fromarray(pixels).convert("L"))


def flatten_retina(pixels: Array, height: int, width: int) -> Array:
    grey = as_grey(pixels)
    wedges = white_wedges(grey)
    grey = np.where(wedges, np.uint8(0), grey)
    if _is_cropped(grey):
        grey = _at_whole_height(grey, wedges)
    full_height = round(height / _BAND)
    scan = np.asarray(Image.fromarray(grey).resize((width, full_height), Image.Resampling.BILINEAR))
    centre = polynomial.polyval(_across(width), _retina_curve(grey)) * full_height
    rows = centre + np.arange(height)[:, None] - _CENTRE * height
    columns = np.tile(np.arange(width, dtype=np.float32), (height, 1))
    return cv2.remap(scan, columns, rows.astype(np.float32), cv2.INTER_LINEAR)


def _is_cropped(grey: Array) -> bool:
    """Whether it lacks rows because its empty ones were cut away, and not by being resized."""
    rows, columns = grey.shape
    if not (_PATCH[0] <= rows < min(_WHOLE_ROWS, 0.9 * columns) and columns >= _FEWEST_COLUMNS):
        return False
    small = _outline(grey)
    tissue = small > 0.4 * np.percentile(small, 99)
    spans = (len(tissue) - tissue[::-1].argmax(axis=0) - tissue.argmax(axis=0)) * tissue.any(axis=0)
    return bool(np.median(spans) >= _CROPPED_SPAN * len(tissue))


def _at_whole_height(grey: Array, wedges: Array) -> Array:
    """The new rows hold the scan's own background noise: a network reads flat ones as a finding."""
    patches = _patches(grey)
    darkest = np.lexsort((patches.mean(axis=(1, 2)), _patches(wedges).any(axis=(1, 2))))
    noise = patches[darkest[: len(patches) // 50 + 1]]
    rows, columns = grey.shape
    down, across = _WHOLE_ROWS // _PATCH[0] + 1, columns // _PATCH[1] + 1
    drawn = noise[generator("background").integers(len(noise), size=(down, across))]
    whole = drawn.swapaxes(1, 2).reshape(down * _PATCH[0], -1)[:_WHOLE_ROWS, :columns].astype(float)
    top = (_WHOLE_ROWS - rows) // 2
    whole[top : top + rows] = grey
    for edge, beyond, fade in (
        (grey[:6], whole[:top][::-1], _FADE_ABOVE),
        (grey[-6:], whole[top + rows :], _FADE_BELOW),
    ):
        glow = cv2.blur(edge.astype(np.float32), (31, 1)).mean(axis=0) - noise.mean()
        beyond += np.maximum(glow, 0) * np.exp(-np.arange(len(beyond)) / fade)[:, None]
    return np.asarray(np.minimum(whole, 255), np.uint8)


def _patches(values: Array) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(values, _PATCH)
    return windows[:: _PATCH[0], :: _PATCH[1]].reshape(-1, *_PATCH)


def _outline(grey: Array) -> Array:
    small: Array = cv2.resize(grey, _PROFILE_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    return cv2.GaussianBlur(small, (0, 0), 1.5)


def _retina_curve(grey: Array) -> Array:
    """A parabola through each column's centre of brightness: too stiff to iron out a lesion."""
    small = _outline(grey)
    brightness = np.clip(small - np.median(small), 0, None).astype(np.float64) ** 3 + 1e-6
    mass = brightness.sum(axis=0)
    depth = (np.arange(len(small)) + 0.5) / len(small)
    centres, x = depth @ brightness / mass, _across(len(mass))
    # Shadowed columns count less, and after the first fit so do those far from the curve.
    trust = np.sqrt(np.minimum(mass / np.median(mass), 1))
    curve = polynomial.polyfit(x, centres, 2, w=trust)
    for _ in range(2):
        misses = (polynomial.polyval(x, curve) - centres) / 0.02
        curve = polynomial.polyfit(x, centres, 2, w=trust / np.sqrt(1 + misses**2))
    return np.asarray(curve)


def _across(columns: int) -> Array:
    return np.linspace(-1 + 1 / columns, 1 - 1 / columns, columns)
