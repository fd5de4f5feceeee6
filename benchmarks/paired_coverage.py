"""How often the paired 95% intervals of `compare` hold the true difference, on simulated scores.

    python -m benchmarks.paired_coverage [--studies 1000] [--masked]

Each study draws patients with two eyes, and scores them with two models whose errors go together.
The truth is the difference on 200,000 patients of the same population.
"""

import argparse
import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit
from sklearn import metrics

from fedretina.metrics.assessment import Cases, assess, zero_assessment
from fedretina.metrics.paired import assessed_differences
from fedretina.privacy.dense import from_vector, to_vector
from fedretina.privacy.grids import FINE
from fedretina.settings.tasks import TASKS

CLASSES = TASKS["dr"].classes
SHARE, MODELS, POPULATION = 0.3, 5, 200_000


@dataclass(frozen=True)
class Design:
    patients: int
    # The correlation of the two models' errors.
    likeness: float


DESIGNS = [Design(100, 0.5), Design(100, 0.9), Design(300, 0.99)]


def drawn(design, model, patients, rng):
    """Both models' log odds, and the labels, each as patients × eyes."""
    distance = np.random.default_rng(model).uniform(1, 2.5)
    ill = np.repeat(rng.random((patients, 1)) < SHARE, 2, axis=1)

    def noise():
        return (rng.normal(size=(patients, 1)) + rng.normal(size=ill.shape)) / np.sqrt(2)

    first, alike = noise(), design.likeness
    second = alike * first + np.sqrt(1 - alike**2) * noise()
    models = ((distance, first), (distance * (1.5 - alike / 2), second))
    return [d * (d * ill + errors - d / 2) + logit(SHARE) for d, errors in models], ill


def reference(odds, ill):
    risk, called = expit(odds), expit(odds) >= SHARE
    return {
        "auc": metrics.roc_auc_score(ill, risk),
        "sensitivity": called[ill].mean(),
        "specificity": 1 - called[~ill].mean(),
        "accuracy": (called == ill).mean(),
        "ppv": ill[called].mean(),
        "npv": 1 - ill[~called].mean(),
        "brier": metrics.brier_score_loss(ill, risk),
    }


@functools.cache
def truths(design, model, population):
    models, ill = drawn(design, model, population, np.random.default_rng([0, model]))
    units = {"images": np.ravel, "patients": functools.partial(np.max, axis=1)}
    found = {}
    for unit, by in units.items():
        first, second = (reference(by(odds), by(ill)) for odds in models)
        found |= {(unit, name): second[name] - first[name] for name in first}
    return found


def assessed(odds, ill, seed):
    patients = np.arange(len(ill)).repeat(2)
    cases = Cases(ill.ravel().astype(int), patients, np.full(ill.size, ""))
    logits = np.column_stack([np.zeros(ill.size), odds.ravel()])
    return assess(logits, cases, CLASSES, seed=seed, threshold=SHARE)


def through_masks(assessment):
    zero = zero_assessment(CLASSES)
    return from_vector(to_vector(assessment, zero, FINE, 1), zero, FINE, 1)


def coverage(design, studies, *, masked=False, models=MODELS, population=POPULATION):
    """For each unit and figure, whether each interval held the truth."""
    held = defaultdict(list)
    for study in range(studies):
        model, rng = study % models, np.random.default_rng([1, study])
        both, ill = drawn(design, model, design.patients, rng)
        sums = [assessed(odds, ill, study) for odds in both]
        first, second = map(through_masks, sums) if masked else sums
        found = assessed_differences(second, first, CLASSES, None)
        for (unit, name), truth in truths(design, model, population).items():
            if bounds := (found if unit == "images" else found[unit])["intervals"][name]:
                held[unit, name].append(bounds[0] <= truth <= bounds[1])
    return held


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--masked", action="store_true", help="Round as a masked run does.")
    parser.add_argument("--designs", type=int, nargs="*", help="Their numbers, from 0.")
    options = parser.parse_args()
    for number, design in enumerate(DESIGNS):
        if not options.designs or number in options.designs:
            held = coverage(design, options.studies, masked=options.masked)
            for unit in ("images", "patients"):
                cells = (f"{k[1]} {100 * np.mean(v):.1f}" for k, v in held.items() if k[0] == unit)
                print(f"{design}, {unit}:", ", ".join(cells))


if __name__ == "__main__":
    main()
