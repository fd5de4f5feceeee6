"""The shifts by name, and the one route that clean and shifted images both take."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedretina.core.records import Array
from fedretina.imaging.shifts import fundus, oct
from fedretina.settings.pipeline import Modality


@dataclass(frozen=True)
class Canvas:
    pixels: Array  # uint8: height × width if grey, else height × width × RGB
    mask: Array  # float32, height × width: 1 where the image shows the eye, 0 where it does not
    modality: Modality
    # Whether all outside the mask is blacked out, as in Shen et al.'s frame, or left as it is.
    framed: bool = False

    def __post_init__(self) -> None:
        if self.mask.shape != self.pixels.shape[:2]:
            raise ValueError(f"a mask of {self.mask.shape} cannot cover {self.pixels.shape}")


Degrade = Callable[[Array, Array, int, np.random.Generator], Array]

CLEAN = "clean"
SEVERITIES = range(1, 6)
DEFAULT_SEVERITY = 3

# Float32 can leave a whole grey level a hair short, which truncating would turn into a full one.
_ROUNDING_SLACK = 1e-3


@dataclass(frozen=True)
class Shift:
    """`degrade(levels, mask, severity, rng)` returns new levels and leaves its inputs alone.

    Levels are float32 from 0 to 255, height × width × channels. What it draws from `rng` must not
    depend on the severity, so that one seed gives the same damage at several strengths.
    """

    modality: Modality
    degrade: Degrade


SHIFTS: dict[str, Shift] = {
    "light": Shift("fundus", fundus.uneven_light),
    "blur": Shift("fundus", fundus.blur),
    "artifact": Shift("fundus", fundus.artifacts),
    "speckle": Shift("oct", oct.speckle),
    "weak-signal": Shift("oct", oct.weak_signal),
    "vessel-shadow": Shift("oct", oct.vessel_shadows),
}


def shifted(canvas: Canvas, name: str, severity: int, rng: np.random.Generator) -> Array:
    """The canvas's pixels after the named shift. "clean" ignores the severity and `rng`."""
    before = np.atleast_3d(canvas.pixels).astype(np.float32)
    after = before
    if name != CLEAN:
        known = [key for key, shift in SHIFTS.items() if shift.modality == canvas.modality]
        if name not in known:
            raise ValueError(f"{name!r} is no {canvas.modality} shift: choose from {known}")
        if severity not in SEVERITIES:
            raise ValueError(f"the severity must be one of {list(SEVERITIES)}, not {severity}")
        after = np.clip(SHIFTS[name].degrade(before, canvas.mask, severity, rng), 0, 255)

    mask = canvas.mask[..., None]
    if canvas.framed:
        levels = after * mask + _ROUNDING_SLACK  # truncated below, as in Shen et al.'s code
    else:
        levels = np.rint(before + mask * (after - before))
    return np.asarray(levels, np.uint8).reshape(canvas.pixels.shape)
