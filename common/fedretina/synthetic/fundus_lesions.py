"""The signs of diabetic retinopathy at each ICDR grade, in the coordinates of fundus_vessels."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fedretina.synthetic.fundus_vessels import DISC, Path, wander


class Spot(NamedTuple):
    centre: complex
    radius: float
    opacity: float


@dataclass(frozen=True)
class Lesions:
    microaneurysms: list[Spot] = field(default_factory=list)
    haemorrhages: list[Spot] = field(default_factory=list)
    exudates: list[Spot] = field(default_factory=list)
    cotton_wool: list[Spot] = field(default_factory=list)
    new_vessels: list[Path] = field(default_factory=list)
    # Harmless, and found at every grade, so that a spot alone does not give the answer.
    drusen: list[Spot] = field(default_factory=list)
    pigment: list[Spot] = field(default_factory=list)


def random_lesions(grade: int, rng: Generator) -> Lesions:
    """Grade 1 has only microaneurysms; the mildest of grade 2 add a single small haemorrhage."""
    drusen = _scatter(int(rng.integers(2, 20)) * (rng.random() < 0.35), 0.005, 0.014, rng)
    pigment = _scatter(int(rng.integers(1, 7)) * (rng.random() < 0.4), 0.008, 0.028, rng)
    if grade < 2:
        microaneurysms = _scatter(grade * int(rng.integers(1, 10)), 0.005, 0.009, rng)
        return Lesions(microaneurysms, drusen=drusen, pigment=pigment)

    burden = 0.55 * rng.random() ** 2 if grade == 2 else rng.uniform(0.55, 1)
    return Lesions(
        microaneurysms=_scatter(1 + rng.poisson(30 * burden), 0.005, 0.009, rng),
        haemorrhages=_scatter(1 + rng.poisson(30 * burden), 0.01, 0.02 + 0.025 * burden, rng),
        exudates=[spot for _ in range(rng.poisson(4 * burden)) for spot in _exudate_ring(rng)],
        cotton_wool=_scatter(rng.poisson(4 * burden), 0.02, 0.04, rng),
        new_vessels=_fronds(rng) if grade == 4 else [],
        drusen=drusen,
        pigment=pigment,
    )


def _scatter(count: int, smallest: float, largest: float, rng: Generator) -> list[Spot]:
    # With some to spare, so that a grade never loses its only sign to the disc.
    drawn = count + 8
    centres = 0.85 * np.sqrt(rng.random(drawn)) * np.exp(2j * np.pi * rng.random(drawn))
    radii = smallest + (largest - smallest) * rng.random(drawn) ** 2
    return _off_the_disc(centres, radii, rng)[:count]


def _exudate_ring(rng: Generator) -> list[Spot]:
    """Lipid settles in an arc round a leak, most often near the macula."""
    count = int(rng.integers(6, 24))
    leak = complex(rng.normal(-0.1, 0.25), rng.normal(0, 0.25))
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 1.1, count)
    centres = leak + rng.normal(rng.uniform(0.04, 0.12), 0.025, count) * np.exp(1j * angles)
    return _off_the_disc(centres, 0.004 + 0.012 * rng.random(count) ** 2, rng)


def _off_the_disc(centres: Path, radii: NDArray[np.float64], rng: Generator) -> list[Spot]:
    spots = map(Spot, centres, radii, rng.uniform(0.55, 1, len(radii)))
    return [spot for spot in spots if abs(spot.centre - DISC) > 0.17]


def _fronds(rng: Generator) -> list[Path]:
    """Fans of fine, looping vessels: one on the disc and one on an arcade."""
    arcade = complex(rng.uniform(-0.2, 0.35), rng.choice((-0.5, 0.5)))
    return [
        wander(root + 0.03 * complex(*rng.normal(size=2)), heading, rng.normal(0, 3), 0.2, rng)
        for root in (DISC, arcade)
        for heading in rng.uniform(0, 2 * np.pi, 12)
    ]
