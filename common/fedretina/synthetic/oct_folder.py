"""Writes synthetic OCT scans in the folder layout of the Kermany data set."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedretina.imaging.picture import SYNTHETIC_MARK
from fedretina.synthetic.oct_lesions import LESIONS_BY_CLASS
from fedretina.synthetic.oct_scan import Eye, draw_scan


def write_oct_folder(
    root: Path,
    patients: Mapping[str, int],
    *,
    seed: int,
    scans_per_patient: int = 2,
    first_patient: int = 1,
) -> None:
    """Write root/<CLASS>/<CLASS>-<patient>-<scan>.jpeg, given each class's number of patients.

    Patient numbers run on from first_patient through the classes in alphabetical order.
    A patient's scans depend only on the seed, the patient's number and the class.
    """
    if unknown := sorted(set(patients) - set(LESIONS_BY_CLASS)):
        raise ValueError(f"cannot draw {unknown}: the classes are {sorted(LESIONS_BY_CLASS)}")
    if min(seed, first_patient, *patients.values()) < 0:
        raise ValueError("the seed, first_patient and the numbers of patients must not be negative")
    if scans_per_patient < 1:
        raise ValueError(f"scans_per_patient must be at least 1, not {scans_per_patient}")

    start = first_patient
    for label, count in sorted(patients.items()):
        folder = root / label
        folder.mkdir(parents=True, exist_ok=True)
        for patient in range(start, start + count):
            for index, scan in enumerate(_scans(label, patient, seed, scans_per_patient), 1):
                path = folder / f"{label}-{patient}-{index}.jpeg"
                Image.fromarray(scan).save(path, quality=85, comment=SYNTHETIC_MARK)
        start += count


def _scans(label: str, patient: int, seed: int, count: int) -> Iterator[NDArray[np.uint8]]:
    rng = np.random.default_rng([seed, patient, *label.encode()])
    eye = Eye.random(rng)
    severity = rng.beta(1.25, 1.6)
    centre = rng.normal(eye.fovea, 22)
    lesion_seed = int(rng.integers(2**63))
    for _ in range(count):
        # One seed keeps the lesions alike across slices, some of which pass nearer their edge.
        lesions = LESIONS_BY_CLASS[label](
            np.random.default_rng(lesion_seed),
            severity * rng.uniform(0.75, 1),
            rng.normal(centre, 6),
        )
        yield draw_scan(eye, lesions, rng)
