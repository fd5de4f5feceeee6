"""Grows a retina's vessels.

A point is a complex number x + iy, in radii of the field of view. The fovea is at 0 and the optic
disc lies to its right, near DISC; the photograph of a left eye is mirrored afterwards.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Path = NDArray[np.complex128]

DISC = 0.62 - 0.05j
_STEP = 0.025
_AVASCULAR_RADIUS = 0.1
_THINNEST = 0.005

# Above the disc: heading on leaving it, total turn (both in radians), length and width.
_TRUNKS = ((-1.65, -1.8, 1.7, 0.024), (-0.85, 0.15, 0.75, 0.016))


class Vessel(NamedTuple):
    path: Path
    width: float  # at the start; it tapers from there
    is_artery: bool


def grow_vessels(disc: complex, rng: Generator) -> list[Vessel]:
    """An artery and a vein to each quadrant, the temporal ones arching round the macula."""
    vessels: list[Vessel] = []
    for heading, turn, length, width in _TRUNKS:
        for flip in (1, -1):
            for is_artery in (False, True):
                path = wander(
                    disc + 0.02 * complex(*rng.normal(size=2)),
                    flip * rng.normal(heading, 0.16),
                    flip * rng.normal(turn, 0.12),
                    length,
                    rng,
                )
                trunk = Vessel(path, width * (0.75 if is_artery else 1), is_artery)
                vessels += _with_branches(trunk, rng)
    return vessels


def wander(start: complex, heading: float, turn: float, length: float, rng: Generator) -> Path:
    """A tortuous path that does most of its turning early and stops short of the fovea."""
    count = max(2, int(length / _STEP))
    wobble = np.convolve(rng.normal(0, 0.13, count + 2), (1, 1, 1), "valid")
    headings = heading + turn * (1 - np.exp(np.arange(count) * (-3 / count))) + wobble
    path = start + _STEP * np.concatenate([[0], np.exp(1j * headings).cumsum()])
    return np.asarray(path[np.logical_and.accumulate(np.abs(path) > _AVASCULAR_RADIUS)])


def _with_branches(vessel: Vessel, rng: Generator) -> Iterator[Vessel]:
    path = vessel.path
    if len(path) < 2:
        return
    yield vessel
    side = 1 if rng.random() < 0.5 else -1
    for index in range(int(rng.integers(6, 11)), len(path) - 4, 9):
        width = vessel.width * (1 - 0.55 * index / len(path)) * rng.uniform(0.5, 0.75)
        if width > _THINNEST:
            side = -side
            heading = float(np.angle(path[index + 2] - path[index - 2]))
            heading += side * rng.uniform(0.6, 1.2)
            branch = wander(path[index], heading, rng.normal(0, 0.3), 45 * width, rng)
            yield from _with_branches(Vessel(branch, width, vessel.is_artery), rng)
