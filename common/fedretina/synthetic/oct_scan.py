"""Draws one synthetic OCT B-scan. Lengths are in pixels, and brightness runs from 0 to 1."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fedretina.synthetic.oct_lesions import (
    COLUMNS,
    HEIGHT,
    WIDTH,
    Lesions,
    Profile,
    Spot,
    bell,
    ripple,
)

Picture = NDArray[np.float32]
Layer = tuple[Profile | float, Profile | float]  # thickness, brightness

_ROWS = np.arange(HEIGHT, dtype=np.float32)[:, None]
_FLUID_BRIGHTNESS = 0.04


@dataclass(frozen=True)
class Eye:
    """The anatomy and camera settings that all scans of a patient share."""

    fovea: float
    pit_spread: float
    thickness: float
    nasal_side: int
    level: float
    tilt: float
    curvature: float
    choroid_thickness: float
    gain: float
    noise_floor: float
    speckle: float

    @classmethod
    def random(cls, rng: Generator) -> Self:
        return cls(
            fovea=rng.normal(WIDTH / 2, 12),
            pit_spread=rng.uniform(19, 28),
            thickness=rng.uniform(0.9, 1.12),
            nasal_side=int(rng.choice((-1, 1))),
            level=rng.uniform(160, 230),
            tilt=rng.normal(0, 17),
            curvature=rng.normal(14, 14),
            choroid_thickness=rng.uniform(20, 45),
            gain=rng.uniform(0.8, 1.1),
            noise_floor=0.05 + 0.15 * rng.beta(1.3, 3),
            speckle=rng.uniform(0.08, 0.17),
        )


def draw_scan(eye: Eye, lesions: Lesions, rng: Generator) -> NDArray[np.uint8]:
    """One slice through the eye, as a grey image of HEIGHT by WIDTH."""
    bruch = _bruchs_membrane(eye, rng)
    inner, outer = _inner_layers(eye, lesions, rng), _outer_layers(lesions, rng)
    elm = bruch - sum(thickness for thickness, _ in outer)
    surface = elm - sum(thickness for thickness, _ in inner)

    tissue = _paint_layers(surface, inner + outer) + _choroid(eye, bruch, rng)
    tissue *= 1 + 0.07 * _texture(rng, 4, 2.5)
    tissue += _spot_mask(lesions.cysts, surface, elm, rng) * (_FLUID_BRIGHTNESS - tissue)
    tissue += _spot_mask(lesions.exudates, surface, elm, rng) * (0.85 - tissue)
    tissue *= _vessel_shadows(eye, surface, rng)

    scan = _photograph(eye, tissue, rng)
    if rng.random() < 0.5:
        _whiten_border(scan, surface, rng)
    return scan


def _bruchs_membrane(eye: Eye, rng: Generator) -> Profile:
    across = 2 * COLUMNS / WIDTH - 1
    level, tilt = rng.normal(eye.level, 7), rng.normal(eye.tilt, 4)
    return level + tilt * across - eye.curvature * across**2 + 1.5 * ripple(rng, 260)


def _inner_layers(eye: Eye, lesions: Lesions, rng: Generator) -> list[Layer]:
    """From the surface down to the ELM."""
    # Some slices pass beside the fovea and show a shallow pit or none.
    pit_depth = rng.uniform(0.85, 1) if rng.random() < 0.7 else rng.uniform(0, 0.6)
    pit = pit_depth * bell(eye.fovea, eye.pit_spread) * np.exp(-lesions.swelling / 45)
    scale = eye.thickness * (1 - pit) * (0.7 + 0.45 * bell(eye.fovea, 105))
    towards_disc = np.clip(eye.nasal_side * (COLUMNS - eye.fovea) / (WIDTH / 2), 0, None)
    nerve_fibres = (3 + 11 * towards_disc**1.3) * (1 - pit) * (1 + 0.06 * ripple(rng, 90))
    plexiform = 5.5 * scale * (1 + 0.12 * ripple(rng, 30))
    nuclear = 13 * eye.thickness + 5.5 * scale - plexiform + 7 * pit + 0.6 * lesions.swelling
    return [
        (nerve_fibres, 0.55 + 0.17 * towards_disc + 0.05 * ripple(rng, 60)),
        (8 * scale, 0.31),  # ganglion cells
        (8 * scale + 0.1 * lesions.swelling, 0.37),  # inner plexiform
        (7 * scale + 0.3 * lesions.swelling, 0.23),  # inner nuclear
        (plexiform, 0.34),  # outer plexiform
        (np.maximum(nuclear + _drape(lesions), 2), 0.18),  # outer nuclear
    ]


def _drape(lesions: Lesions) -> Profile:
    """How the outer nuclear layer gives way to bumps below it, which keeps the surface smooth."""
    raised = lesions.rpe_lift + lesions.membrane + lesions.fluid
    smooth = cv2.GaussianBlur(raised[None], (91, 1), 15)[0]
    return np.asarray(0.85 * smooth - raised)


def _outer_layers(lesions: Lesions, rng: Generator) -> list[Layer]:
    """From the ELM down to Bruch's membrane."""
    lift = lesions.rpe_lift
    # Photoreceptor bands fade wherever something has pushed them out of place.
    intact = np.exp(-(lift + 2 * lesions.membrane + lesions.fluid + 0.2 * lesions.swelling) / 16)
    return [
        (1.5, 0.25 + 0.15 * intact),  # ELM
        (3.0, 0.2),  # myoid zone
        (2.7, 0.32 + intact * (0.5 + 0.06 * ripple(rng, 25))),  # ellipsoid zone
        (3.2, 0.36),  # outer segments
        (lesions.fluid, _FLUID_BRIGHTNESS),
        (lesions.membrane, rng.uniform(0.42, 0.62) + 0.04 * ripple(rng, 35)),
        (5.5, 0.55 + (0.27 + 0.05 * ripple(rng, 20)) * np.exp(-lesions.membrane / 10)),  # RPE
        (lift, rng.uniform(0.25, 0.42) + 0.025 * ripple(rng, 40)),
        (1.2, 0.5),  # Bruch's membrane
    ]


def _paint_layers(surface: Profile, layers: list[Layer]) -> Picture:
    """Marks the change of brightness at each boundary, then sums the changes down each column."""
    steps = np.zeros((HEIGHT + 2, WIDTH), np.float32)
    columns = np.arange(WIDTH)
    boundary = surface
    above: Profile | float = 0.0
    for thickness, brightness in [*layers, (0.0, 0.0)]:
        # Sharing the change between two rows keeps sloping boundaries free of stairs.
        fraction, row = np.modf(np.clip(boundary, 0, HEIGHT))
        steps[row.astype(int), columns] += (brightness - above) * (1 - fraction)
        steps[row.astype(int) + 1, columns] += (brightness - above) * fraction
        boundary, above = boundary + thickness, brightness
    return np.cumsum(steps[:HEIGHT], axis=0)


def _texture(rng: Generator, grain_width: float, grain_height: float) -> Picture:
    coarse = rng.standard_normal((int(HEIGHT / grain_height), int(WIDTH / grain_width)), np.float32)
    return np.asarray(cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC))


def _choroid(eye: Eye, bruch: Profile, rng: Generator) -> Picture:
    depth = _ROWS - bruch.astype(np.float32)
    relative = np.maximum(depth, 0) / eye.choroid_thickness
    glow = 0.45 * np.exp(-relative / 1.4) * (1 + 0.05 * ripple(rng, 35)).astype(np.float32)
    vessels = np.clip(0.5 * _texture(rng, 6, 5) + 0.55, 0, 1.3) * np.clip(3 * relative, 0, 1)
    vessels *= np.clip(2.4 - 2 * relative, 0, 1)
    return np.asarray(np.clip(depth + 1, 0, 1) * glow * (1 - 0.42 * vessels), np.float32)


def _spot_mask(spots: list[Spot], surface: Profile, elm: Profile, rng: Generator) -> Picture:
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    if not spots:
        return mask.astype(np.float32)
    for spot in spots:
        row = np.interp(spot.column, COLUMNS, surface + spot.depth * (elm - surface))
        oval = ((spot.column, float(row)), (spot.width, spot.height), rng.normal(0, 12))
        cv2.ellipse(mask, oval, (255,), cv2.FILLED)
        # The rim leaves a wall of tissue between cysts that touch.
        cv2.ellipse(mask, oval, (60,), 1)
    mask[(surface + 4 > _ROWS) | (elm < _ROWS)] = 0
    return np.asarray(cv2.blur(mask, (2, 2)) / np.float32(255), np.float32)


def _vessel_shadows(eye: Eye, surface: Profile, rng: Generator) -> Picture:
    shade = np.zeros(WIDTH)
    for _ in range(rng.integers(1, 7)):
        # No vessels cross the fovea.
        column = eye.fovea + rng.choice((-1, 1)) * rng.uniform(45, 190)
        shade = np.maximum(shade, rng.uniform(0.1, 0.42) * bell(column, rng.uniform(1, 2.6)))
    under_vessels = np.clip((_ROWS - surface.astype(np.float32) - 8) / 14, 0, 1)
    return np.asarray(1 - under_vessels * shade.astype(np.float32))


def _photograph(eye: Eye, tissue: Picture, rng: Generator) -> NDArray[np.uint8]:
    """Adds what the device does: blur, uneven light, a noise floor and speckle."""
    light = (eye.gain * (1 + 0.07 * ripple(rng, 330))).astype(np.float32)
    signal = np.asarray(cv2.GaussianBlur(tissue, (3, 3), 0.65), np.float32) * light
    floor = eye.noise_floor * (1.1 - 0.4 * _ROWS / HEIGHT)
    mean = np.sqrt(signal**2 + floor**2)
    grain = eye.speckle * signal + 0.5 * floor * floor / mean
    noisy = mean + grain * _texture(rng, 1.3, 1.2)
    return np.asarray(np.clip(255 * noisy, 0, 255), np.uint8)


def _whiten_border(scan: NDArray[np.uint8], surface: Profile, rng: Generator) -> None:
    """Real exports are white where aligning the scan has moved it out of the frame."""
    slope = rng.normal(0, 0.07)
    edge = slope * (COLUMNS - WIDTH / 2)
    if rng.random() < 0.65:
        headroom = float(np.min(surface - edge)) - 20
        scan[edge + min(rng.uniform(0, 70), headroom) > _ROWS] = 255
    else:
        scan[edge + HEIGHT - rng.uniform(0, 22) < _ROWS] = 255
    if rng.random() < 0.35:
        side = scan if slope > 0 else scan[:, ::-1]
        side[abs(slope) * (HEIGHT / 2 - _ROWS) > COLUMNS] = 255
