"""An image as another device might have given it, for training. The disease stays as it is."""

import cv2
import numpy as np
from numpy.random import Generator

from fedretina.core.records import Array
from fedretina.imaging.oct import as_grey
from fedretina.imaging.shifts.oct import background_level, speckle_pattern, to_levels
from fedretina.imaging.shifts.registry import Canvas


def from_another_device(canvas: Canvas, number: int, rng: Generator) -> Array:
    """The first copy, and every other one after it, is also mirrored, as the fellow eye is."""
    levels = (_photograph if canvas.modality == "fundus" else _scan)(canvas, rng)
    mirrored = levels[:, ::-1] if number % 2 else levels
    return np.ascontiguousarray(np.clip(np.rint(mirrored), 0, 255), np.uint8)


def _scan(canvas: Canvas, rng: Generator) -> Array:
    """Scanners differ in depth and width, in how many sweeps they average, and in their display."""
    grey = as_grey(canvas.pixels).astype(np.float32)
    floor = background_level(grey, canvas.mask)
    signal = np.where(canvas.mask > 0, grey, floor) - floor
    height, width = signal.shape
    # Scaled about the retina, so that it stays in view.
    rows = np.maximum(signal, 0).mean(axis=1) ** 3 + 1e-9
    depth, down, across = (
        rows @ np.arange(height) / rows.sum(),
        _factor(rng, 1.4),
        rng.uniform(1, 1.2),
    )
    move = np.array([[across, 0, width / 2 * (1 - across)], [0, down, height / 2 - down * depth]])
    moved: Array = cv2.warpAffine(signal, move, (width, height), borderValue=0)
    moved = cv2.GaussianBlur(moved, (0, 0), rng.uniform(0.3, 1.5) * height / 500)
    contrast = np.sign(moved) * 150 * (np.abs(moved) / 150) ** _factor(rng, 1.5)
    speckle = to_levels(speckle_pattern(height, width, rng.uniform(0, 0.85), rng))[..., 0]
    # A display's window shows the noise in the empty parts, or hides it.
    grain = np.clip(rng.uniform(0, 1.3) + np.maximum(moved, 0) / 80, 0, 1)
    return np.asarray(rng.uniform(0, 70) + rng.uniform(0.7, 1.3) * contrast + grain * speckle)


def _photograph(canvas: Canvas, rng: Generator) -> Array:
    """Cameras differ in colour, exposure, sharpness and noise, and in the field that they show."""
    side = len(canvas.mask)
    shares = canvas.pixels.astype(np.float32) / 255
    veil = rng.uniform(0, 0.6)
    shares = (1 - veil) * shares + veil * shares.mean(axis=2, keepdims=True)
    gains = _factor(rng, 1.3) * np.array([_factor(rng, most) for most in (1.15, 1.2, 1.6)])
    levels: Array = (255 * gains * shares ** _factor(rng, 1.35)).astype(np.float32)
    soft = cv2.GaussianBlur(levels, (0, 0), side / 350)
    levels = (
        levels
        + rng.uniform(-1, 0.8) * (levels - soft)
        + rng.normal(0, rng.uniform(0, 3), levels.shape)
    )
    turn = cv2.getRotationMatrix2D(
        (side / 2, side / 2), rng.uniform(-20, 20), rng.uniform(0.9, 1.1)
    )
    framed = (levels * canvas.mask[..., None]).astype(np.float32)
    return np.asarray(cv2.warpAffine(framed, turn, (side, side)))


def _factor(rng: Generator, most: float) -> float:
    """Between 1/most and most, as often below 1 as above."""
    return float(most ** rng.uniform(-1, 1))
