"""Compares ways to make OCT features, by cross-validation over the training patients alone.

Usage: python -m benchmarks.cross_validation KERMANY/train
"""

import sys
from pathlib import Path

import numpy as np

from fedretina.core.records import Array
from fedretina.core.seeding import stable_hash
from fedretina.data.manifest import labels_of
from fedretina.encoders.backbone import pretrained
from fedretina.features.cache import samples_of
from fedretina.learning.examples import Examples
from fedretina.learning.logistic import fit_alone
from fedretina.metrics.figures import point_figures
from fedretina.metrics.summary import tally
from fedretina.settings.run import Settings, compose
from fedretina_client.prepared import cache_for
from fedretina_simulation.sites import folder_sites

FOLDS, REPEATS = 5, 4
VARIANTS = (
    {"preprocess": "resize", "pooling": "mean", "features": "final"},
    {"preprocess": "resize", "pooling": "mean", "features": "blocks"},
    {"preprocess": "retina", "pooling": "mean", "features": "blocks"},
    {"preprocess": "retina", "pooling": "centre", "features": "blocks"},
)
METRICS = ("accuracy", "balanced_accuracy", "ece_sweep")


def examples_and_patients(settings: Settings) -> tuple[Examples, list[str]]:
    (manifest,) = folder_sites(settings).values()
    cache = cache_for(pretrained(settings.model), settings)
    samples = samples_of(manifest.pictures())
    cache.fill(samples, settings.device)
    examples = Examples(cache.rows(samples, settings.features), labels_of(manifest.entries))
    return examples, [entry.patient for entry in manifest.entries]


def held_out_logits(
    examples: Examples, patients: list[str], settings: Settings, repeat: int
) -> Array:
    """Each fold is scored by the `exact` head of the others, chosen as a run would choose it."""
    fold = np.array([stable_hash("fold", repeat, patient) % FOLDS for patient in patients])
    draw = np.array([stable_hash("val", repeat, patient) / 2**64 for patient in patients])
    logits = np.empty((len(examples), len(settings.classes)))
    for number in range(FOLDS):
        held, val = fold == number, draw < settings.val_fraction
        parts = (
            examples.select(np.flatnonzero(rows)) for rows in (~held & ~val, ~held & val, held)
        )
        train, validation, test = parts
        logits[held] = fit_alone(train, validation, settings)[0].logits(test.rows)
    return logits


def main(folder: Path) -> None:
    print(f"| {' | '.join([*VARIANTS[0], *METRICS])} |\n" + "|---" * 6 + "|")
    for variant in VARIANTS:
        settings = compose({"data": [folder], **variant})
        examples, patients = examples_and_patients(settings)
        tallies = [
            tally(held_out_logits(examples, patients, settings, repeat), examples.labels)
            for repeat in range(REPEATS)
        ]
        figures = [point_figures(each, settings.classes) for each in tallies]
        means = [f"{np.mean([each[name] for each in figures]):.3f}" for name in METRICS]
        print(f"| {' | '.join([*variant.values(), *means])} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
