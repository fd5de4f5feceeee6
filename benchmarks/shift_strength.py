"""Measures how far each shift moves real images, as PSNR against the clean arm.

python benchmarks/shift_strength.py fundus FOLDER [--side 224] [--every 1]
python benchmarks/shift_strength.py oct FOLDER [--every 1]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from fedretina.core.records import Array
from fedretina.core.seeding import generator
from fedretina.imaging.fundus import frame_fundus
from fedretina.imaging.oct import as_grey, white_wedges
from fedretina.imaging.shifts.registry import CLEAN, SEVERITIES, SHIFTS, Canvas, shifted


def canvas_of(path: Path, modality: str, side: int) -> Canvas:
    pixels = np.asarray(Image.open(path).convert("RGB"))
    if modality == "fundus":
        return frame_fundus(pixels, side)
    grey = as_grey(pixels)
    return Canvas(grey, (~white_wedges(grey)).astype(np.float32), "oct")


def psnr(clean: Array, changed: Array) -> float:
    error = np.mean(np.square(clean.astype(np.float32) - changed))
    return float(10 * np.log10(255**2 / error)) if error else np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modality", choices=["fundus", "oct"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=224, help="of a framed fundus photograph")
    parser.add_argument("--every", type=int, default=1, help="take every Nth image")
    given = parser.parse_args()

    paths = sorted(given.folder.rglob("*.jp*g"))[:: given.every]
    names = [name for name, shift in SHIFTS.items() if shift.modality == given.modality]
    found = defaultdict(list)
    for path in paths:
        canvas = canvas_of(path, given.modality, given.side)
        clean = shifted(canvas, CLEAN, 0, generator())
        for name in names:
            for severity in SEVERITIES:
                changed = shifted(canvas, name, severity, generator(path.name, name))
                found[name, severity].append(psnr(clean, changed))

    print(f"PSNR in dB over {len(paths)} images: median (5th–95th percentile)\n")
    print("| Shift |", " | ".join(map(str, SEVERITIES)), "|\n|---" + "|---" * len(SEVERITIES) + "|")
    for name in names:
        # No interpolation, because an image that a shift left alone has an infinite PSNR.
        cells = (np.percentile(found[name, s], [50, 5, 95], method="nearest") for s in SEVERITIES)
        print(f"| `{name}` |", " | ".join("{:.1f} ({:.1f}–{:.1f})".format(*c) for c in cells), "|")


if __name__ == "__main__":
    main()
