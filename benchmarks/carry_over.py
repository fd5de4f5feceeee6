"""How settings carry over to imitations of other devices, on patients that a head has not seen.

Variants are as in `cross_validation`. The imitations are those of `other_devices`, which share no
code with the copies that `--copies` trains on. No real device's images are among them.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.cross_validation import Folds, settings_of
from benchmarks.other_devices import DEVICES
from fedretina.core.records import Array
from fedretina.core.seeding import generator, stable_hash
from fedretina.data.dataset import read_unlabelled
from fedretina.encoders.backbone import pretrained
from fedretina.features.cache import samples_of
from fedretina.settings.reading import Decoding
from fedretina.settings.tasks import TASKS
from fedretina_client.prepared import cache_for

IMITATED = {
    "oct": (
        "a grey, noisy ground",
        "a clipped, black ground",
        "a faint choroid",
        "twice as deep",
        "cut to the retina, brightened and enlarged",
        "speckled, reduced and recompressed",
    ),
    "fundus": (
        "olive, grey or lilac, as a small JPEG",
        "dim brown, as a small JPEG",
        "vignetted",
    ),
}
HEALTHY = ("NORMAL", "non-referable")


def imitated_features(folds: Folds, rows: Array, device: str) -> Array:
    settings = folds.settings
    modality = TASKS[settings.task].modality
    with tempfile.TemporaryDirectory() as folder:
        for number, row in enumerate(rows):
            picture = folds.entries[row].picture
            pixels = np.asarray(
                Image.open(picture.path).convert("L" if modality == "oct" else "RGB")
            )
            changed = DEVICES[modality][device](pixels, generator(device, picture.digest))
            Image.fromarray(changed).save(Path(folder, f"{number:05}.tif"))
        samples = samples_of(read_unlabelled([Path(folder)], Decoding()).pictures)
        cache = cache_for(pretrained(settings.model), settings)
        cache.fill(samples, settings.device)
        return cache.rows(samples, settings.features).take(np.arange(len(rows)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.carry_over", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--task", default="oct")
    parser.add_argument("--images", type=int, default=100, help="half of them healthy")
    given = parser.parse_args()
    print(
        "| Variant | Device | Healthy called healthy | Sick called sick | AUC |\n"
        + "|---" * 5
        + "|"
    )
    for variant in given.variants:
        folds = Folds.of(settings_of(variant, given.data, given.task))
        (healthy,) = (i for i, name in enumerate(folds.settings.classes) if name in HEALTHY)
        order = np.argsort([stable_hash("drawn", entry.picture.digest) for entry in folds.entries])
        is_sick = folds.examples.labels[order] != healthy
        rows = np.concatenate(
            [order[is_sick == kind][: given.images // 2] for kind in (False, True)]
        )
        sick, heads = folds.examples.labels[rows] != healthy, folds.heads(repeat=0)
        for device in ("as published", *IMITATED[TASKS[given.task].modality]):
            if device == "as published":
                features = folds.examples.rows.take(rows)
            else:
                features = imitated_features(folds, rows, device)
            logits = np.empty((len(rows), len(folds.settings.classes)))
            for held, head in heads:
                own = np.isin(rows, held)
                logits[own] = features[own] @ head.weight.T + head.bias
            called = logits.argmax(axis=1) != healthy
            risk = np.logaddexp.reduce(logits, axis=1) - logits[:, healthy]
            cells = np.mean(~called[~sick]), np.mean(called[sick]), roc_auc_score(sick, risk)
            print(f"| {variant} | {device} | {' | '.join(f'{c:.2f}' for c in cells)} |", flush=True)


if __name__ == "__main__":
    main()
