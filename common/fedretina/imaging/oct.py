"""Finds the retina in a B-scan, straightens it, and cuts away the empty space around it."""

import cv2
import numpy as np
from numpy.polynomial import polynomial
from PIL import Image

from fedretina.core.records import Array

_WHITE = 240
# The band that is kept, as a share of the scan's height, and where the retina's centre lies in it.
_BAND = 0.5
_CENTRE = 0.56
_PROFILE_SIZE = (64, 128)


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
    grey = np.where(white_wedges(grey), np.uint8(0), grey)
    full_height = round(height / _BAND)
    scan = np.asarray(Image.fromarray(grey).resize((width, full_height), Image.Resampling.BILINEAR))
    centre = polynomial.polyval(_across(width), _retina_curve(grey)) * full_height
    rows = centre + np.arange(height)[:, None] - _CENTRE * height
    columns = np.tile(np.arange(width, dtype=np.float32), (height, 1))
    return cv2.remap(scan, columns, rows.astype(np.float32), cv2.INTER_LINEAR)


def _retina_curve(grey: Array) -> Array:
    """A parabola through each column's centre of brightness: too stiff to iron out a lesion."""
    small: Array = cv2.resize(grey, _PROFILE_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    small = cv2.GaussianBlur(small, (0, 0), 1.5)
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
