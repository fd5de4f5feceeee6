"""Measures whether a picture shows one bright, layered band across a dark ground: a B-scan."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from fedretina.core.records import Array
from fedretina.imaging.oct import as_grey

_ROWS, _COLUMNS = 192, 64
_DEPTHS = np.arange(_ROWS, dtype=np.float32)[:, None]
_USUAL_HEIGHT = 400
_BAND_ROWS = 96
_TINY = 1e-3


class Signs(NamedTuple):
    """Levels run from 0 to 255. A column is taken after smoothing, which removes speckle."""

    # The ground's level, and how far a typical column's brightest point stands above it.
    ground: float
    contrast: float
    # The share of the picture that is nearly as bright as its brightest part.
    pale: float
    # The saturation of the bright parts, from 0 for grey to 1.
    colour: float
    # The shares of columns that are dark above and below their peak, and bright nearly all over.
    banded: float
    filled: float
    # How often a typical column rises to its full brightness and falls: in all, and in the band.
    bands: float
    humps: float
    # The correlation with the median column that three quarters of the columns reach.
    alike: float
    # The steepness of the band's top over that of its bottom: light fades slowly in the choroid.
    upright: float
    # As shares of the contrast: thin layers that continue sideways, and a column's sharpest bend.
    layers: float
    sharpness: float
    # The band's thickness, as a share of the picture's longer side.
    thickness: float
    # How much the levelled band changes along its length, over how much it does through its depth.
    lumpy: float


def measure(pixels: Array) -> Signs:
    small = _reduced(pixels)
    grey = as_grey(small)
    scanned = ~_padding(grey)
    levels = np.sort(grey[scanned], kind="stable")
    low, middle, high = (float(levels[int(q * len(levels))]) for q in (0.05, 0.4, 0.98))
    # Most of a scan is ground, unless it was cut to its retina.
    ground = min(middle, low + 0.15 * (high - low))
    scan = ((grey - np.float32(ground)) * scanned).clip(0)
    smooth = cv2.GaussianBlur(scan, (5, 15), 1, sigmaY=3)

    peaks = smooth.max(axis=0)
    contrast = _median(peaks) + _TINY
    above = smooth.argmax(axis=0) >= _DEPTHS
    darkest = [np.where(side, smooth, peaks).min(axis=0) for side in (above, ~above)]
    # Each column by its own brightness, unless it lies in a shadow.
    relative = smooth / np.maximum(peaks, 0.3 * contrast)
    bright = relative > 0.4

    band, thickness = _straightened(scan, relative)
    coarse = cv2.GaussianBlur(band, (1, 13), 0, sigmaY=2.5)
    fine = band - coarse
    # Speckle is independent in columns this far apart, so only layers survive the product.
    layers = math.sqrt(max(0, (fine[:, 3:] * fine[:, :-3]).mean()))

    # The padding's own edge is no edge of the band.
    clear = cv2.erode(scanned.astype(np.uint8), np.ones((11, 3), np.uint8))
    steps = np.diff(relative.clip(0, 0.45), axis=0) * clear[1:]
    bends = np.abs(cv2.Sobel(grey, cv2.CV_32F, 0, 2, scale=0.25)) * clear
    return Signs(
        ground=ground,
        contrast=contrast,
        pale=float(np.mean(grey > max(0.6 * grey.max(), 0.4 * grey.max() + 0.6 * low))),
        colour=_saturation(small, bright),
        banded=float(np.mean(peaks - np.maximum(*darkest) > 0.3 * contrast)),
        filled=float(np.mean(bright.mean(axis=0) > 0.7)),
        bands=_rises(relative),
        humps=_rises(coarse / (coarse.max(axis=0) + _TINY)),
        alike=_agreement(coarse),
        upright=_median((steps.max(axis=0) + _TINY) / (_TINY - steps.min(axis=0))),
        layers=layers / contrast,
        thickness=thickness * len(pixels) / max(pixels.shape),
        lumpy=float(
            np.abs(np.diff(coarse)).mean() / (np.abs(np.diff(coarse, axis=0)).mean() + _TINY)
        ),
        # A scan cut to its retina is magnified, which softens every bend.
        sharpness=_median(bends.max(axis=0)) / contrast * max(1, _USUAL_HEIGHT / len(pixels)),
    )


def _reduced(pixels: Array) -> Array:
    """Without the outermost cells, where a sliver of padding would be averaged in."""
    # OpenCV averages only if neither side grows.
    size = (_COLUMNS + 4, _ROWS + 4)
    averaged = cv2.resize(
        pixels, (size[0], min(size[1], len(pixels))), interpolation=cv2.INTER_AREA
    )
    return cv2.resize(averaged, size)[2:-2, 2:-2]


def _padding(grey: Array) -> Array:
    """Wedges and bars at the top or bottom: white as exported, but perhaps dimmed since."""
    count, labelled = cv2.connectedComponents((grey > 0.92 * grey.max()).astype(np.uint8))
    regions: Array = labelled
    at_border = np.zeros(count, np.uint8)
    at_border[regions[[0, -1]]] = 1
    at_border[0] = 0
    found = at_border.take(regions)
    padding = cv2.dilate(found, np.ones((9, 3), np.uint8)) > 0
    return padding if padding.mean() < 0.6 else np.zeros_like(padding)


def _straightened(scan: Array, relative: Array) -> tuple[Array, float]:
    """The band, level and at one size however deep the scanner looks; and its thickness."""
    mass = relative * relative * relative + _TINY**2
    mass /= mass.sum(axis=0)
    centres = (mass * _DEPTHS).sum(axis=0)
    spread = math.sqrt(_median((mass * (_DEPTHS - centres) ** 2).sum(axis=0)))
    # The spread alone would be that of the pigment epithelium, where this outshines the rest.
    thickness = max(3.2 * spread, _median((relative > 0.3).sum(axis=0)), _ROWS / 20)

    curve = cv2.GaussianBlur(centres[None], (5, 1), 1)
    rows = curve + np.linspace(-1.2, 1.2, _BAND_ROWS, dtype=np.float32)[:, None] * thickness
    columns = np.tile(np.arange(_COLUMNS, dtype=np.float32), (_BAND_ROWS, 1))
    band = cv2.remap(scan, columns, rows, cv2.INTER_LINEAR)
    return cv2.GaussianBlur(band, (3, 1), 0.7), thickness / _ROWS


def _agreement(band: Array) -> float:
    columns = band - band.mean(axis=0)
    columns /= np.linalg.norm(columns, axis=0) + _TINY
    typical = np.sort(columns)[:, _COLUMNS // 2]
    return float(np.sort(typical @ columns)[_COLUMNS // 4] / (np.linalg.norm(typical) + _TINY))


def _rises(relative: Array) -> float:
    return _median(np.abs(np.diff(relative, axis=0)).sum(axis=0)) / 2


def _saturation(small: Array, where: Array) -> float:
    if small.ndim == 2:
        return 0
    return float(cv2.mean(cv2.cvtColor(small, cv2.COLOR_RGB2HSV), where.astype(np.uint8))[1] / 255)


def _median(values: Array) -> float:
    """NumPy's own takes ten times as long on so few values."""
    return float(np.sort(values)[len(values) // 2])
