"""Measures the gradability check on the sample data. docs/gradability.md holds the results.

python -m benchmarks.gradability refusals DATA [--tuning]
python -m benchmarks.gradability curve RUN

DATA holds `kermany` and `idrid`. RUN was trained on `idrid`, and its test images are used.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.other_devices import DEVICES, blurred, exposed
from benchmarks.wrong_pictures import wrong_pictures
from fedretina.api import load_model
from fedretina.core.records import Array
from fedretina.data.dataset import read_unlabelled
from fedretina.imaging.gradability import pixels_to_judge, why_ungradable
from fedretina.settings.pipeline import Modality
from fedretina.settings.reading import Decoding

FOLDERS: dict[Modality, dict[str, str]] = {
    "fundus": {
        "tuning": "idrid/1. Original Images/a. Training Set",
        "held-out": "idrid/1. Original Images/b. Testing Set",
    },
    "oct": {"tuning": "kermany/train", "held-out": "kermany/test"},
}
MOST_ALTERED = 150
DAMAGE: dict[str, Callable[[Array], Array]] = {
    "None": np.asarray,
    **{f"Blur {s}%": partial(blurred, percent=s) for s in (0.1, 0.2, 0.4, 0.7, 1, 1.5, 2, 3)},
    **{f"Gain {s}": partial(exposed, gain=s) for s in (0.8, 0.7, 0.6, 0.5, 0.4, 0.2, 0.05)},
    **{f"Gamma {s}": partial(exposed, gamma=s) for s in (1.5, 2, 2.5, 3)},
}


def refusals(data: Path, group: str) -> None:
    rng = np.random.default_rng(0)
    real: dict[Modality, list[Array]] = {}
    for modality, folders in FOLDERS.items():
        pictures = read_unlabelled([data / folders[group]], Decoding()).pictures
        shuffled = sorted(pictures, key=lambda picture: picture.digest)
        real[modality] = [pixels_to_judge(picture, modality) for picture in shuffled]
    for modality, own in real.items():
        other = real["oct" if modality == "fundus" else "fundus"]
        altered = (
            (kind, change(pixels, rng))
            for kind, change in DEVICES[modality].items()
            for pixels in own[:MOST_ALTERED]
        )
        _table("Real", modality, (("as they are", pixels) for pixels in own))
        _table("Altered", modality, altered)
        _table("Wrong", modality, wrong_pictures(group, own, other, modality, rng))


def _table(title: str, modality: Modality, pictures: Iterable[tuple[str, Array]]) -> None:
    refused = defaultdict(list)
    for kind, pixels in pictures:
        refused[kind].append(why_ungradable(pixels, modality) is not None)
    refused["all"] = [one for each in refused.values() for one in each]
    print(f"\n| {title}, {modality} | Refused |\n|---|---|")
    for kind, each in refused.items():
        print(f"| {kind} | {sum(each)} of {len(each)} ({np.mean(each):.1%}) |")


def curve(run: Path) -> None:
    model, split = load_model(run), pd.read_csv(run / "split.csv")
    paths = split.path[(split.split == "test") & (split.label == "referable")]
    eyes = [np.asarray(Image.open(path)) for path in paths]
    print(f"Of {len(eyes)} referable eyes\n")
    print("| Damage | Missed without the check | Ungradable | Missed |\n|---|---|---|---|")
    for name, damage in DAMAGE.items():
        with TemporaryDirectory() as folder:
            for number, pixels in enumerate(eyes):
                Image.fromarray(damage(pixels)).save(f"{folder}/{number}.jpg", quality=95)
            table = model.predict(folder, answer_all=True, flags=True)
        missed, refused = table.prediction != "referable", table.flag != ""
        shares = (f"{each.mean():.0%}" for each in (missed, refused, missed & ~refused))
        print(f"| {name} |", " | ".join(shares), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["refusals", "curve"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuning", action="store_true", help="use what the limits were chosen on")
    given = parser.parse_args()
    if given.what == "curve":
        curve(given.folder)
    else:
        refusals(given.folder, "tuning" if given.tuning else "held-out")


if __name__ == "__main__":
    main()
