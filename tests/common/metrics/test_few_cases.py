import numpy as np
import pytest

from fedretina.metrics.figures import figures, under_shift, without_joining
from fedretina.metrics.intervals import proportion
from fedretina.metrics.summary import summarize

OVERALL = {"accuracy", "ece", "ece_sweep", "brier", "loss"}
BY_CLASSES = {"balanced_accuracy", "auc"}
CLINICAL = {"ppv", "npv", "referrals_per_1000", "calibration_slope", "calibration_intercept"}
FOUND = {"sensitivity", "missed_per_1000"}


def scored(patients, images_each=1, seed=0):
    """Logits, labels and patients, for so many patients of each class."""
    labels = np.repeat(range(len(patients)), patients).repeat(images_each)
    noise = np.random.default_rng(seed).normal(size=(len(labels), len(patients)))
    return noise + np.eye(len(patients))[labels], labels, np.arange(len(labels)) // images_each


def summary(*images):
    return summarize(*images, seed=1, threshold=None)


def given(intervals):
    return {name for name, bounds in intervals.items() if bounds}


@pytest.mark.parametrize(
    ("patients", "images_each", "expected"),
    [
        ((10, 10), 1, {*OVERALL, *BY_CLASSES, *CLINICAL, *FOUND, "specificity"}),
        ((10, 9), 1, {"specificity"}),
        ((200, 9), 1, {*OVERALL, "specificity"}),
        ((9, 200), 1, {*OVERALL, *FOUND}),
        ((60, 0), 1, {*OVERALL, "specificity"}),
        ((40, 3), 20, {*OVERALL, "specificity"}),
        ((2, 1), 50, set()),
    ],
)
def test_each_interval_needs_the_cases_that_it_rests_on(patients, images_each, expected):
    one, other = (summary(*scored(patients, images_each, seed)) for seed in (0, 1))
    assert given(figures(one, "ab")["intervals"]) == expected

    dropping = expected & {"accuracy", "sensitivity", "specificity", *BY_CLASSES}
    drops = {f"{name}_drop" for name in dropping} | ({"ece_change"} if "ece" in expected else set())
    assert given(under_shift(one, other, "ab")["intervals"]) == expected | drops

    gains = {"accuracy_gain", "balanced_accuracy_gain", "auc_gain"} if "auc" in expected else set()
    assert given(without_joining(one, other, "ab")["intervals"]) == expected | gains


def test_a_rare_class_takes_its_own_interval_and_those_of_the_means():
    one, other = (summary(*scored((40, 40, 2), seed=seed)) for seed in (0, 1))
    intervals = without_joining(one, other, "abc")["intervals"]
    assert given(intervals.pop("sensitivity")) == {"a", "b"}
    assert given(intervals.pop("specificity")) == {"a", "b", "c"}
    assert given(intervals) == {*OVERALL, "accuracy_gain"}


@pytest.mark.parametrize("images_each", [1, 4])
def test_a_sensitivity_of_ten_patients_is_covered_nineteen_times_in_twenty(images_each):
    rng, held = np.random.default_rng(0), []
    for truth in rng.uniform(0.6, 0.98, 2000):
        # Each patient has a chance of their own, so that their images go together.
        found = rng.binomial(images_each, rng.beta(2 * truth, 2 * (1 - truth), 10))
        weights = np.vstack([np.ones(10), rng.poisson(1, (200, 10))])
        got = proportion(weights @ found, weights.sum(axis=1) * images_each)
        held.append(got.low <= truth <= got.high)
    assert 0.93 < np.mean(held) < (0.97 if images_each == 1 else 0.995)
