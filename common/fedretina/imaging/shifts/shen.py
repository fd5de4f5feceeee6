"""The pieces from which Shen et al. build their fundus degradations."""

import cv2
import numpy as np

from fedretina.records import Array


def magnification(side: int) -> float:
    """Shen's sizes in pixels suit sides up to their 512. In a larger image they grow with it."""
    return max(1, side / 512)


def whole_number(rng: np.random.Generator, low: float, high: float) -> int:
    """Uniform from ⌊low⌋ to ⌊high⌋, both included. A tiny image can leave only the first."""
    return int(rng.integers(int(low), max(int(low), int(high)), endpoint=True))


def disc(side: int, x: int, y: int, radius: int) -> Array:
    axis = np.arange(side, dtype=np.int32)
    return np.asarray((axis - x) ** 2 + (axis[:, None] - y) ** 2 <= radius**2, np.float32)


def windowed_blur(image: Array, x_taps: int, y_taps: int, sigma: float) -> Array:
    """A Gaussian cut to these widths, made odd. With Shen's large σ it is nearly a box filter."""
    return cv2.GaussianBlur(
        image, (x_taps | 1, y_taps | 1), sigma, borderType=cv2.BORDER_REFLECT_101
    ).reshape(image.shape)
