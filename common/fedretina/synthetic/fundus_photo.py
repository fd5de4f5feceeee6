"""Draws one synthetic colour fundus photograph. Brightness runs from 0 to 1."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fedretina.core.records import Array
from fedretina.synthetic.fundus_lesions import Lesions, Spot
from fedretina.synthetic.fundus_vessels import DISC, Path, Vessel, grow_vessels

WIDTH, HEIGHT = 448, 336
Colour = tuple[float, float, float]

_FINE = 2  # shapes are drawn this many times larger, then averaged down
_X = np.arange(WIDTH, dtype=np.float32) - (WIDTH - 1) / 2
_Y = np.arange(HEIGHT, dtype=np.float32)[:, None] - (HEIGHT - 1) / 2
_FROM_CENTRE = np.hypot(_X, _Y)


@dataclass(frozen=True)
class Camera:
    radius: float  # of the field of view in pixels; above HEIGHT / 2 the frame cuts it off
    tint: Colour
    vignetting: float
    haze: float
    blur: float
    noise: float


CAMERAS: Mapping[str, Camera] = {
    "tabletop": Camera(192, (1, 1, 0.85), vignetting=0.35, haze=0, blur=0.5, noise=0.005),
    "handheld": Camera(156, (0.92, 1, 1.05), vignetting=0.6, haze=0.07, blur=0.85, noise=0.011),
    "kiosk": Camera(165, (1.08, 0.86, 0.9), vignetting=0.45, haze=0.02, blur=0.65, noise=0.008),
}


@dataclass(frozen=True)
class _View:
    """Where the retina falls on the sensor."""

    scale: float
    fovea: complex  # in pixels from the middle of the frame

    def glow(self, centre: complex, radius: float) -> Array:
        at, spread = self.fovea + self.scale * centre, self.scale * radius
        across, down = (_X - at.real) / spread, (_Y - at.imag) / spread
        # The floor keeps the product clear of denormal numbers, which are slow.
        return np.asarray(np.exp(-np.minimum(across**2, 20)) * np.exp(-np.minimum(down**2, 20)))

    def fine_points(self, path: Array) -> Array:
        points = _FINE * (complex(WIDTH, HEIGHT) / 2 + self.fovea + self.scale * path)
        return points.view(np.float64).reshape(*path.shape, 2).astype(np.int32)


def draw_photo(
    camera: Camera, pigment: float, lesions: Lesions, rng: Generator, *, left_eye: bool
) -> NDArray[np.uint8]:
    """An RGB image of HEIGHT by WIDTH. Pigment runs from 0, a pale fundus, to 1, a dark one."""
    fovea = camera.radius * complex(rng.normal(-0.05, 0.05), rng.normal(0.02, 0.035))
    view = _View(camera.radius * rng.uniform(0.94, 1.04), fovea)
    retina = _background(view, pigment, rng)
    _add_disc(retina, view, rng)
    _add_vessels(retina, view, grow_vessels(DISC, rng), lesions.new_vessels)
    _add_lesions(retina, view, lesions, rng)
    photo = _photograph(retina, camera, rng)
    return np.asarray(cv2.flip(photo, 1) if left_eye else photo, np.uint8)


def _background(view: _View, pigment: float, rng: Generator) -> Array:
    """Three colour planes: the layout in which NumPy blends fastest."""
    colour = _planes((0.84, 0.43, 0.2)) + pigment * _planes((-0.24, -0.13, -0.07))
    # The choroid's vessels show through a pale fundus.
    mottling = 0.025 * _texture(rng, 48) + (0.022 - 0.012 * pigment) * _texture(rng, 6)
    retina = colour * (1 + mottling)
    macula = rng.uniform(0.15, 0.3) * view.glow(0, 0.24) + 0.2 * view.glow(0, 0.07)
    retina *= 1 - macula * _planes((0.8, 1.05, 1))
    return np.asarray(retina)


def _add_disc(retina: Array, view: _View, rng: Generator) -> None:
    radius = rng.uniform(0.105, 0.13)
    edge = np.clip(0.5 + 3.5 * (view.glow(DISC, radius) - np.float32(np.exp(-1))), 0, 1)
    _paint(retina, 0.15 * view.glow(DISC, 0.3) + 0.75 * edge, (1.08, 0.7, 0.36))
    _paint(retina, view.glow(DISC - 0.015, radius * rng.uniform(0.35, 0.6)), (1.1, 0.95, 0.62))


def _add_vessels(retina: Array, view: _View, vessels: list[Vessel], new: list[Path]) -> None:
    blood = _fine_layer()
    # Thin ones first, so that a faint twig never cuts across a trunk.
    for path, width, is_artery in sorted(vessels, key=lambda vessel: vessel.width):
        points = view.fine_points(path)
        for start in range(0, len(path) - 1, 8):
            thickness = _FINE * view.scale * width * (1 - 0.65 * start / len(path))
            darkness = min(1, 0.35 + thickness / 9) * (175 if is_artery else 255)
            stretch = [points[start : start + 9]]
            cv2.polylines(blood, stretch, False, (darkness,), max(1, int(thickness - 0.5)))
    cv2.polylines(blood, [view.fine_points(path) for path in new], False, (255,), 1)
    retina *= 1 - _coarse(blood, 0.6) * _planes((0.27, 0.55, 0.45))


def _add_lesions(retina: Array, view: _View, lesions: Lesions, rng: Generator) -> None:
    if bleeds := lesions.microaneurysms + lesions.haemorrhages:
        retina *= 1 - _blots(view, bleeds, 0.8, rng) * _planes((0.36, 0.68, 0.55))
    for spots, softness, opacity, colour in (
        (lesions.pigment, 1.0, 0.6, (0.36, 0.16, 0.09)),
        (lesions.drusen, 1.2, 0.5, (0.95, 0.7, 0.35)),
        (lesions.cotton_wool, 2.5, 0.75, (0.95, 0.8, 0.62)),
        (lesions.exudates, 0.5, 0.9, (0.98, 0.84, 0.38)),
    ):
        if spots:
            _paint(retina, opacity * _blots(view, spots, softness, rng), colour)


def _blots(view: _View, spots: Iterable[Spot], softness: float, rng: Generator) -> Array:
    layer = _fine_layer()
    circle = np.exp(2j * np.pi * np.arange(10) / 10)
    for centre, radius, opacity in spots:
        outline = centre + radius * circle * rng.uniform(0.65, 1.3, len(circle))
        cv2.fillPoly(layer, [view.fine_points(outline)], (255 * opacity,))
    return _coarse(layer, softness)


def _photograph(retina: Array, camera: Camera, rng: Generator) -> Array:
    reach = (_FROM_CENTRE / camera.radius) ** 2
    x_slope, y_slope = (float(slope) / camera.radius for slope in rng.normal(0, 0.09, 2))
    light = (1 - camera.vignetting * reach) * (1 + x_slope * _X + y_slope * _Y)
    balance = rng.uniform(0.8, 1.12) * rng.normal(1, 0.035, 3) * camera.tint
    retina *= light
    retina *= balance.astype(np.float32)[:, None, None]
    retina += camera.haze * rng.uniform(0.5, 1.5) * (0.6 + 0.4 * reach)

    blur = camera.blur * rng.uniform(0.85, 1.25)
    grain = camera.noise * rng.standard_normal((HEIGHT, WIDTH), np.float32)
    aperture = 255 * np.clip(camera.radius - _FROM_CENTRE, 0, 1)
    planes = [(cv2.GaussianBlur(plane, (5, 5), blur) + grain) * aperture for plane in retina]
    return np.stack([np.clip(plane, 0, 255).astype(np.uint8) for plane in planes], axis=2)


def _paint(retina: Array, opacity: Array, colour: Colour) -> None:
    for plane, level in zip(retina, colour, strict=True):
        plane += opacity * (level - plane)


def _planes(colour: Colour) -> Array:
    return np.array(colour, np.float32)[:, None, None]


def _texture(rng: Generator, grain: int) -> Array:
    noise = rng.standard_normal((HEIGHT // grain, WIDTH // grain), np.float32)
    return cv2.resize(noise, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


def _fine_layer() -> Array:
    return np.zeros((_FINE * HEIGHT, _FINE * WIDTH), np.uint8)


def _coarse(layer: Array, softness: float) -> Array:
    small = cv2.resize(layer, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(small.astype(np.float32) / 255, (0, 0), softness)
