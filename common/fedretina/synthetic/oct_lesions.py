"""The shapes that each disease leaves in one B-scan. Lengths are in pixels."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

WIDTH = 384
HEIGHT = 372
COLUMNS = np.arange(WIDTH, dtype=np.float64)

Profile = NDArray[np.float64]  # one value for each column of the scan


def bell(centre: float, spread: float) -> Profile:
    return np.exp(-0.5 * ((COLUMNS - centre) / spread) ** 2)


def dome(centre: float, half_width: float) -> Profile:
    return np.clip(1 - ((COLUMNS - centre) / half_width) ** 2, 0, None)


def ripple(rng: Generator, wavelength: float) -> Profile:
    """Smooth noise with a standard deviation of about 1."""
    frequencies = rng.uniform(0.4, 1.6, (8, 1)) * 2 * np.pi / wavelength
    waves = np.sin(frequencies * COLUMNS + rng.uniform(0, 2 * np.pi, (8, 1)))
    return np.asarray(waves.sum(axis=0) / 2)


def _flat() -> Profile:
    return np.zeros(WIDTH)


@dataclass(frozen=True)
class Spot:
    """An oval within the retina, whose depth runs from 0 at the surface to 1 at the ELM."""

    column: float
    depth: float
    width: float
    height: float


@dataclass
class Lesions:
    """How a slice departs from a healthy retina. The default departs in nothing."""

    drusen: Profile = field(default_factory=_flat)
    detachment: Profile = field(default_factory=_flat)  # vessels and fibrosis under the RPE
    membrane: Profile = field(default_factory=_flat)  # the same, over the RPE
    fluid: Profile = field(default_factory=_flat)
    swelling: Profile = field(default_factory=_flat)
    cysts: list[Spot] = field(default_factory=list)
    exudates: list[Spot] = field(default_factory=list)

    @property
    def rpe_lift(self) -> Profile:
        return np.maximum(self.drusen, self.detachment)


def _drusen(rng: Generator, severity: float, centre: float) -> Profile:
    lift = _flat()
    for _ in range(1 + rng.poisson(9 * severity)):
        height = (4 + 18 * severity) * rng.uniform(0.4, 1.2)
        bump = dome(rng.normal(centre, 65), 4 + height * rng.uniform(0.6, 1.2))
        lift = np.maximum(lift, height * bump**1.5)
    return lift


def _cysts(rng: Generator, severity: float, centre: float) -> list[Spot]:
    cysts = []
    for offset in rng.normal(0, 1, 1 + rng.poisson(17 * severity)):
        # Cysts are largest where the swelling peaks, and larger in the outer nuclear layer.
        size = (6 + 25 * severity * np.exp(-(offset**2))) * rng.uniform(0.6, 1.2)
        depth, scale = (0.38, 0.6) if rng.random() < 0.45 else (0.7, 1.0)
        column = centre + offset * (15 + 28 * severity)
        height = size * scale * rng.uniform(1.0, 1.8)
        cysts.append(Spot(column, rng.normal(depth, 0.04), size * scale, height))
    return cysts


def _exudates(rng: Generator, count: int, centre: float) -> list[Spot]:
    return [
        Spot(rng.normal(centre, 22), rng.uniform(0.4, 0.85), *rng.uniform(1.5, (8, 5.5)))
        for _ in range(count)
    ]


def _normal(rng: Generator, severity: float, centre: float) -> Lesions:
    # Healthy eyes have the odd tiny druse too, so one bump does not give the class away.
    if rng.random() < 0.25:
        return Lesions(drusen=(2 + 2 * severity) * dome(rng.normal(centre, 60), 6))
    return Lesions()


def _dry_amd(rng: Generator, severity: float, centre: float) -> Lesions:
    lesions = Lesions(
        drusen=_drusen(rng, severity, centre),
        exudates=_exudates(rng, rng.poisson(severity), centre),
    )
    if rng.random() < 0.25:
        # Drusen can merge into one broad mound, which is easily mistaken for CNV.
        mound = (6 + 28 * severity) * dome(centre, 25 + 40 * severity) ** 1.4
        lesions.drusen = np.maximum(lesions.drusen, mound * (1 + 0.1 * ripple(rng, 40)))
    return lesions


def _macular_edema(rng: Generator, severity: float, centre: float) -> Lesions:
    lesions = Lesions(
        swelling=(3 + 60 * severity) * bell(centre, rng.uniform(35, 70)),
        cysts=_cysts(rng, severity, centre),
        exudates=_exudates(rng, rng.poisson(16 * severity), rng.normal(centre, 55)),
    )
    if rng.random() < 0.2:
        lesions.fluid = 18 * severity * dome(centre, rng.uniform(18, 35))
    return lesions


def _neovascularisation(rng: Generator, severity: float, centre: float) -> Lesions:
    reach = (28 + 82 * severity) * rng.uniform(0.8, 1.2)
    lumps = np.clip(1 + 0.22 * ripple(rng, 75) + 0.06 * ripple(rng, 18), 0.2, None)
    mass = (6 + 45 * severity) * dome(centre, reach) ** 1.4 * lumps
    share_over_rpe = rng.uniform(0.4, 0.9) if rng.random() < 0.55 else 0.0
    lesions = Lesions(
        detachment=(1 - share_over_rpe) * mass,
        membrane=share_over_rpe * mass,
        swelling=12 * severity * bell(centre, reach / 2),
    )
    if rng.random() < 0.55:
        # Fluid pools on a flank of the lesion, where the retina tents away from the RPE.
        flank = centre + rng.choice((-0.7, 0.7)) * reach
        lesions.fluid = (2 + 19 * severity) * dome(flank, reach * rng.uniform(0.4, 0.7))
    if rng.random() < 0.3:
        lesions.cysts = _cysts(rng, severity / 2, centre)
        lesions.swelling *= 2
    if rng.random() < 0.45:
        lesions.drusen = _drusen(rng, severity / 2, centre)
    return lesions


# Each takes a severity from 0 to 1 and the column on which the disease centres.
LESIONS_BY_CLASS: dict[str, Callable[[Generator, float, float], Lesions]] = {
    "CNV": _neovascularisation,
    "DME": _macular_edema,
    "DRUSEN": _dry_amd,
    "NORMAL": _normal,
}
