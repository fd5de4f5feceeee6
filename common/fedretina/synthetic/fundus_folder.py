"""Writes synthetic fundus photographs in the layout of the EyePACS data set."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from fedretina.imaging.picture import SYNTHETIC_MARK
from fedretina.synthetic.fundus_lesions import random_lesions
from fedretina.synthetic.fundus_photo import CAMERAS, draw_photo

_NOT_REFERABLE = {0: 0.7, 1: 0.3}
_REFERABLE = {2: 0.55, 3: 0.25, 4: 0.2}
_FELLOW_EYE_KEEPS_GRADE = 0.7


def write_fundus_folder(
    root: Path, patients: int, *, seed: int, first_patient: int = 1, referable_share: float = 0.4
) -> None:
    """Write root/<patient>_left.jpeg and _right.jpeg, and replace root/labels.csv.

    Each patient is referable (ICDR grade 2 or more, in both eyes) with chance referable_share.
    A patient's photographs depend only on the seed, the patient's number and that share.
    """
    if min(seed, first_patient, patients) < 0:
        raise ValueError("the seed, first_patient and the number of patients must not be negative")
    if not 0 <= referable_share <= 1:
        raise ValueError(f"referable_share must be from 0 to 1, not {referable_share}")

    root.mkdir(parents=True, exist_ok=True)
    rows = []
    for patient in range(first_patient, first_patient + patients):
        rng = np.random.default_rng([seed, patient])
        grades = _grades(referable_share, rng)
        camera, pigment = str(rng.choice(list(CAMERAS))), rng.random()
        for eye, grade in zip(("left", "right"), grades, strict=True):
            lesions = random_lesions(grade, rng)
            photo = draw_photo(CAMERAS[camera], pigment, lesions, rng, left_eye=eye == "left")
            name = f"{patient}_{eye}"
            Image.fromarray(photo).save(root / f"{name}.jpeg", quality=90, comment=SYNTHETIC_MARK)
            rows.append((name, grade, camera))
    with (root / "labels.csv").open("w", newline="", encoding="utf-8") as table:
        csv.writer(table, lineterminator="\n").writerows([("image", "level", "camera"), *rows])


def _grades(referable_share: float, rng: np.random.Generator) -> tuple[int, int]:
    shares = _REFERABLE if rng.random() < referable_share else _NOT_REFERABLE
    left, other = map(int, rng.choice(list(shares), 2, p=list(shares.values())))
    return left, (left if rng.random() < _FELLOW_EYE_KEEPS_GRADE else other)
