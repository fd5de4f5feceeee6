"""Draws the compose demos' synthetic images: draw_images.py oct|fundus FOLDER..."""

import sys
from pathlib import Path

from fedretina.synthetic.fundus_folder import write_fundus_folder
from fedretina.synthetic.oct_folder import write_oct_folder

_OCT_PATIENTS = (
    {"CNV": 40, "DRUSEN": 30, "NORMAL": 15},
    {"DME": 45, "NORMAL": 25},
    {"CNV": 15, "DME": 15, "DRUSEN": 25, "NORMAL": 30},
)
_FUNDUS_PATIENTS = (100, 20, 20, 20)

kind, *folders = sys.argv[1:]
for number, folder in enumerate(map(Path, folders)):
    first = 1000 * (number + 1)
    if kind == "oct":
        write_oct_folder(folder, _OCT_PATIENTS[number], seed=1, first_patient=first)
    else:
        write_fundus_folder(folder, _FUNDUS_PATIENTS[number], seed=1, first_patient=first)
