"""Measures how often a model keeps its answer when real B-scans are exported dim or cropped.

python benchmarks/scan_exports.py RUN FOLDER
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fedretina.core.records import Array
from fedretina.data.dataset import read_test_images, read_unlabelled
from fedretina.learning.model import StoredModel, logits_of
from fedretina.results.model_file import open_model
from fedretina.settings.reading import Decoding, Reading
from fedretina.settings.recipe import Labelling


def cropped(scan: Array, margin: int) -> Array:
    """To the rows that are bright on average. That can cut the ends off a tilted retina."""
    rows = np.flatnonzero(np.where(scan < 240, scan, 0).mean(axis=1) > 45)
    return scan[max(rows[0] - margin, 0) : rows[-1] + margin] if len(rows) else scan


FORMS: dict[str, Callable[[Array], Array]] = {
    "Levels from 0 to 100": lambda scan: (scan * (100 / 255)).astype(np.uint8),
    "Cropped, with a margin of 40 rows": lambda scan: cropped(scan, 40),
    "Cropped, with a margin of 10 rows": lambda scan: cropped(scan, 10),
}


def answers(model: StoredModel, paths: Sequence[Path]) -> Array:
    pictures = read_unlabelled(paths, Decoding()).pictures
    return np.asarray(logits_of(model, pictures, "auto").argmax(axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path, help="whose test images are used")
    given = parser.parse_args()

    model = open_model(given.run)
    labelling = Labelling(task=model.card.task, classes=model.card.classes)
    entries = read_test_images(given.folder, Reading(), labelling).entries
    sources = [Path(entry.picture.path) for entry in entries]
    labels, clean = np.array([entry.label for entry in entries]), answers(model, sources)
    print(f"| {len(sources)} scans | Same answer | Accuracy |\n|---|---|---|")
    print(f"| As published | | {np.mean(clean == labels):.3f} |")
    for name, export in FORMS.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{number}.tif") for number in range(len(sources))]
            for source, path in zip(sources, paths, strict=True):
                Image.fromarray(export(np.asarray(Image.open(source).convert("L")))).save(path)
            found = answers(model, paths)
        print(f"| {name} | {np.mean(found == clean):.1%} | {np.mean(found == labels):.3f} |")


if __name__ == "__main__":
    main()
