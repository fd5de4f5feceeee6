"""How often the 95% intervals hold the truth, on simulated scores.

    python -m benchmarks.coverage [--studies 2000] [--masked]

Each study draws a model of its own quality and calibration, and then patients from that model's
population. The truth is the figure on 200,000 images of the same population.
"""

import argparse
import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from fedretina.metrics.decision import decide
from fedretina.metrics.figures import case_counts, estimates, with_intervals
from fedretina.metrics.intervals import Bounded, difference
from fedretina.metrics.rates import predictive_values
from fedretina.metrics.summary import (
    REPLICATES,
    Summary,
    probabilities_of,
    weighted_summary,
    weighted_tally,
    zero_summary,
)
from fedretina.privacy.dense import from_vector, to_vector
from fedretina.privacy.grids import FINE
from fedretina.settings.tasks import TASKS

MODELS = 20
POPULATION = 200_000
STATED_PREVALENCE = 0.1
COMPARED = (
    "accuracy",
    "balanced_accuracy",
    "sensitivity",
    "specificity",
    "auc",
    "kappa",
    "ece_sweep",
)


@dataclass(frozen=True)
class Design:
    task: str
    patients: int
    shares: tuple[float, ...]
    # A patient has from one to this many images, which share half of their noise.
    most_images: int = 1

    @property
    def classes(self):
        return TASKS[self.task].classes


DESIGNS = {
    "10 cases in 50": Design("dr", 50, (0.8, 0.2)),
    "30 in 100": Design("dr", 100, (0.7, 0.3)),
    "200 in 1,000": Design("dr", 1000, (0.8, 0.2)),
    "15 in 60, 1-5 images": Design("dr", 60, (0.75, 0.25), 5),
    "OCT, 100, 1-5 images": Design("oct", 100, (0.35, 0.15, 0.15, 0.35), 5),
    "Grades, 100": Design("dr-grade", 100, (0.3, 0.15, 0.25, 0.15, 0.15)),
}


def scored(design, model, patients, rng):
    """The logits of two models that mostly agree, the labels, and each image's patient."""
    size, own = len(design.shares), np.random.default_rng(model)
    # With two classes, the AUC runs from 0.76 to 0.96.
    distance, overconfidence = own.uniform(1, 2.5), own.uniform(0.7, 1.5)
    graded = TASKS[design.task].ordered
    means = distance * (np.arange(size)[:, None] * 0.7 if graded else np.eye(size) / np.sqrt(2))
    patient = np.arange(patients).repeat(rng.integers(1, design.most_images + 1, patients))
    labels = rng.choice(size, patients, p=design.shares)[patient]

    def noise():
        shared = rng.normal(size=(patients, means.shape[1]))[patient]
        return (shared + rng.normal(size=shared.shape)) / np.sqrt(2)

    first = noise()
    seen = means[labels] + first, 0.85 * means[labels] + 0.8 * first + 0.6 * noise()
    risks = (
        log_softmax(x @ means.T - (means**2).sum(1) / 2 + np.log(design.shares), 1) for x in seen
    )
    return [overconfidence * each for each in risks], labels, patient


def called(design, logits):
    threshold = design.shares[1] if len(design.shares) == 2 else None
    return decide(probabilities_of(logits), threshold, design.classes)


def reported(design, first, second):
    """Each figure's name, class, value and interval."""
    classes, counts = design.classes, case_counts(first)
    mine, theirs = estimates(first, classes), estimates(second, classes)
    compared = [name for name in COMPARED if isinstance(mine.get(name), Bounded)]
    kinds = {"": mine, ", difference": {n: difference(mine[n], theirs[n]) for n in compared}}
    if len(classes) == 2:
        kinds[", stated prevalence"] = predictive_values(first.confusion, STATED_PREVALENCE)
    for suffix, found in kinds.items():
        block = with_intervals(found, counts, classes)
        for name, bounds in block["intervals"].items():
            value = block[name]
            for key, each in value.items() if isinstance(value, dict) else [(None, value)]:
                yield name + suffix, key, each, bounds[key] if key else bounds


@functools.cache
def truths(design, model, population=POPULATION):
    patients = 2 * population // (1 + design.most_images)
    models, labels, _ = scored(design, model, patients, np.random.default_rng([0, model]))
    ones = np.ones((1, len(labels)))
    tallies = [weighted_tally(each, labels, called(design, each), ones) for each in models]
    found = reported(design, *(Summary(observed=each, replicates=each) for each in tallies))
    return {(name, key): value for name, key, value, _ in found}


def through_masks(summary):
    zero = zero_summary(len(summary.observed.by_class))
    return from_vector(to_vector(summary, zero, FINE, 1), zero, FINE, 1)


def coverage(design, studies, *, masked=False, models=MODELS, population=POPULATION):
    """For each figure, whether each interval that was given held the truth."""
    held = defaultdict(list)
    for study in range(studies):
        rng, model = np.random.default_rng([1, study]), study % models
        both, labels, patient = scored(design, model, design.patients, rng)
        weights = rng.poisson(1, (REPLICATES, design.patients)).astype(float)[:, patient]
        summaries = [weighted_summary(each, labels, called(design, each), weights) for each in both]
        summaries = list(map(through_masks, summaries)) if masked else summaries
        for name, key, _, bounds in reported(design, *summaries):
            if bounds:
                truth = truths(design, model, population)[name, key]
                held[name].append(bounds[0] <= truth <= bounds[1])
    return held


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--masked", action="store_true", help="Round as a masked run does.")
    parser.add_argument("--designs", type=int, nargs="*", help="Their numbers, from 0.")
    options = parser.parse_args()
    titles = [t for n, t in enumerate(DESIGNS) if not options.designs or n in options.designs]
    results = [coverage(DESIGNS[t], options.studies, masked=options.masked) for t in titles]
    print("| Figure |", " | ".join(titles), "|\n|---|" + "---|" * len(titles))
    for name in dict.fromkeys(name for held in results for name in held):
        cells = (f"{100 * np.mean(held[name]):.1f}" if name in held else "" for held in results)
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
