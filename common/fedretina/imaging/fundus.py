"""Finds the lit circle in a fundus photograph, and puts it in the square frame of Shen et al.

A pixel (x, y) spans x to x + 1 and y to y + 1.
"""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from fedretina.core.records import Array
from fedretina.imaging.shifts.registry import Canvas

_SEARCH_SIDE = 256
_BRIGHTEST_SURROUND = 40
_SMALLEST_LIT_SHARE = 0.05
_RIM_TOLERANCE = 1.2  # pixels of the small copy
_SHORTEST_RIM = 1.0  # radians
_TRIALS = 48


class Circle(NamedTuple):
    x: float
    y: float
    radius: float


class FieldOfView(NamedTuple):
    """The part of a photograph that shows the eye: a box, and in it a circle if there is one."""

    rows: slice
    columns: slice
    circle: Circle | None


def find_field_of_view(rgb: Array) -> FieldOfView:
    height, width = rgb.shape[:2]
    step = -(-max(height, width) // _SEARCH_SIDE)
    lit = _lit(rgb, step) if min(height, width) >= 16 * step else None
    if lit is None:
        return FieldOfView(slice(0, height), slice(0, width), None)

    x_scale, y_scale = width / lit.shape[1], height / lit.shape[0]
    circle = _fit_circle(_rim(lit) * (x_scale, y_scale), step, height, width)
    if circle is None:
        return FieldOfView(
            _extent(lit.max(axis=1), height, 0, height),
            _extent(lit.max(axis=0), width, 0, width),
            None,
        )
    x, y, radius = circle
    return FieldOfView(
        _extent(lit.max(axis=1), height, y - radius, y + radius),
        _extent(lit.max(axis=0), width, x - radius, x + radius),
        circle,
    )


def _lit(rgb: Array, step: int) -> Array | None:
    """The largest region brighter than the surround, in a copy `step` times smaller."""
    size = (rgb.shape[1] // step, rgb.shape[0] // step)
    # Sampling keeps the rim sharp, and the brightest channel keeps a dim red one visible.
    red, green, blue = cv2.split(cv2.resize(rgb, size, interpolation=cv2.INTER_LINEAR))
    level = cv2.medianBlur(np.maximum(np.maximum(red, green), blue), 5)
    # The second darkest corner: one may hold a caption, and one may be darker by chance.
    surround = int(np.sort(level[[0, 0, -1, -1], [0, -1, 0, -1]])[1])
    if surround > _BRIGHTEST_SURROUND:
        return None
    threshold = surround + max(2, (level.mean() - surround) / 6)
    outlines, _ = cv2.findContours(
        (level > threshold).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    largest = max(outlines, key=cv2.contourArea, default=None)
    if largest is None or cv2.contourArea(largest) < _SMALLEST_LIT_SHARE * level.size:
        return None
    return cv2.drawContours(np.zeros_like(level), [largest], 0, (1,), cv2.FILLED)


def _rim(lit: Array) -> Array:
    """Points (x, y) in order round the lit region, except where a frame or a bar cuts it off."""
    outlines, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    points = outlines[0].reshape(-1, 2)
    inside = ((points > points.min(axis=0)) & (points < points.max(axis=0))).all(axis=1)
    return np.asarray(points[inside] + 0.5)


def _fit_circle(rim: Array, step: int, height: int, width: int) -> Circle | None:
    """Least squares on the points that agree best, so straight edges and notches have no say."""
    if len(rim) < 12:
        return None
    # A circle is x² + y² = 2·cx·x + 2·cy·y + c, which is linear in (cx, cy, c).
    design = np.column_stack([2 * rim, np.ones(len(rim))])
    squares = (rim**2).sum(axis=1)

    starts = np.linspace(0, len(rim), _TRIALS, endpoint=False)
    gaps = np.resize([len(rim) / 3, len(rim) / 5, len(rim) / 9], _TRIALS)
    triples = (starts[:, None] + gaps[:, None] * np.arange(3)).astype(int) % len(rim)
    triples = triples[np.abs(np.linalg.det(design[triples])) > 1e-3]
    trials = np.linalg.solve(design[triples], squares[triples, None])[..., 0]
    radii = np.sqrt(trials[:, 2] + trials[:, 0] ** 2 + trials[:, 1] ** 2)
    plausible = (radii > min(height, width) / 8) & (radii < np.hypot(height, width) / 2)
    if not plausible.any():
        return None

    fits, radii = trials[plausible], radii[plausible]
    # Twice, because a circle through three points misses part of the rim.
    for _ in range(2):
        distances = np.hypot(rim[:, 0] - fits[:, :1], rim[:, 1] - fits[:, 1:2])
        near = np.abs(distances - radii[:, None]) < _RIM_TOLERANCE * step
        agreeing = near[near.sum(axis=1).argmax()]
        fits = np.linalg.lstsq(design[agreeing], squares[agreeing])[0][None]
        radii = np.sqrt(fits[:, 2] + fits[:, 0] ** 2 + fits[:, 1] ** 2)

    x, y, radius = float(fits[0, 0]), float(fits[0, 1]), float(radii[0])
    # A shadow bites into the circle, but little that is lit can lie outside it.
    outside = np.hypot(rim[:, 0] - x, rim[:, 1] - y) > 1.05 * radius + step
    if agreeing.sum() * step < _SHORTEST_RIM * radius or outside.mean() > 0.15:
        return None
    # The points are the centres of the last lit pixels, half a pixel inside the rim.
    return Circle(x, y, radius + step / 2)


def _extent(lit: Array, length: int, low: float, high: float) -> slice:
    """From `low` to `high` along one axis, less what the frame or a black bar cuts off."""
    scale = length / len(lit)
    first, last = np.flatnonzero(lit)[[0, -1]]
    # Within two samples of the rim, the fitted circle is the better estimate.
    if first * scale > low + 2 * scale:
        low = first * scale
    if (last + 1) * scale < high - 2 * scale:
        high = (last + 1) * scale
    return slice(max(0, round(low)), min(length, round(high)))


def frame_fundus(pixels: Array, side: int) -> Canvas:
    """The field of view, centred on a black side × side RGB square, and its soft mask.

    A photograph with no circle to find keeps its whole lit area, under a rectangular mask.
    """
    rgb = pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    field = find_field_of_view(rgb)
    crop = rgb[field.rows, field.columns]
    height, width = (max(1, round(n * side / max(crop.shape[:2]))) for n in crop.shape[:2])
    top, left = (side - height) // 2, (side - width) // 2
    window = np.s_[top : top + height, left : left + width]

    mask = np.zeros((side, side), np.float32)
    mask[window] = _coverage(field, height, width)
    square = np.zeros((side, side, 3), np.uint8)
    # Averaging over areas keeps a large photograph's grain from aliasing into false detail.
    method = cv2.INTER_AREA if max(crop.shape[:2]) > side else cv2.INTER_LINEAR
    square[window] = cv2.resize(crop, (width, height), interpolation=method)
    # The soft rim is left to `shifted`, which multiplies by the mask.
    square[mask == 0] = 0
    return Canvas(square, mask, "fundus", framed=True)


def whole_fundus(pixels: Array, side: int) -> Canvas:
    """The photograph stretched to a square with nothing cut away, as `resize` means elsewhere."""
    rgb = pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    whole = FieldOfView(slice(0, len(rgb)), slice(0, rgb.shape[1]), find_field_of_view(rgb).circle)
    square = np.asarray(Image.fromarray(rgb).resize((side, side), Image.Resampling.BILINEAR))
    return Canvas(square, _coverage(whole, side, side).astype(np.float32), "fundus")


def _coverage(field: FieldOfView, height: int, width: int) -> Array:
    """The share of each pixel of the resized crop that lies inside the circle."""
    if field.circle is None:
        return np.ones((height, width))
    rows, columns, circle = field.rows, field.columns, field.circle
    y_step, x_step = (rows.stop - rows.start) / height, (columns.stop - columns.start) / width
    y = rows.start + (np.arange(height) + 0.5) * y_step - circle.y
    x = columns.start + (np.arange(width) + 0.5) * x_step - circle.x
    depth = circle.radius - np.sqrt(x**2 + y[:, None] ** 2)
    return np.asarray(np.clip(depth / max(x_step, y_step) + 0.5, 0, 1))
