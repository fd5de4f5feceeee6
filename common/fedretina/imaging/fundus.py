"""Puts a fundus photograph in the square frame that Shen et al.'s degradations expect."""

import cv2
import numpy as np
from PIL import Image

from fedretina.imaging.canvas import Canvas
from fedretina.imaging.field_of_view import FieldOfView, find_field_of_view
from fedretina.records import Array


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
