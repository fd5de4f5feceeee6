import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn import metrics

from fedretina.metrics.figures import figures, under_shift, without_joining
from fedretina.metrics.summary import summarize

OVERALL = {"accuracy", "ece", "ece_sweep", "brier", "loss"}
BY_CLASSES = {"balanced_accuracy", "auc"}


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
        ((10, 10), 1, {*OVERALL, *BY_CLASSES, "sensitivity", "specificity"}),
        ((10, 9), 1, {"specificity"}),
        ((200, 9), 1, {*OVERALL, "specificity"}),
        ((9, 200), 1, {*OVERALL, "sensitivity"}),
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


def test_intervals_of_means_over_classes_match_scikit_learn_on_the_same_replicates():
    logits, labels, patients = scored((30, 15, 12))
    each_alone = (summary(logits[[i]], labels[[i]], patients[[i]]) for i in patients)
    weights = [one.replicates.class_counts.sum(axis=1) for one in each_alone]
    p = softmax(logits, axis=1)
    replicates = [
        (
            metrics.balanced_accuracy_score(labels, p.argmax(axis=1), sample_weight=each),
            metrics.roc_auc_score(labels, p, multi_class="ovr", sample_weight=each),
        )
        for each in np.transpose(weights)
    ]
    got = figures(summary(logits, labels, patients), "abc")["intervals"]
    expected = np.percentile(replicates, (2.5, 97.5), axis=0).T
    assert np.array([got["balanced_accuracy"], got["auc"]]) == pytest.approx(expected)


def test_the_intervals_that_are_given_mostly_hold_the_truth():
    # The right logit leads the other by 1, with a standard deviation of √2.
    truth, held = norm.cdf(1 / np.sqrt(2)), []
    for seed in range(120):
        images = scored((20, (1, 2, 12)[seed % 3]), seed=seed)
        if bounds := figures(summary(*images), "ab")["intervals"]["sensitivity"]:
            held.append(bounds[0] <= truth <= bounds[1])
    assert len(held) >= 40
    assert np.mean(held) >= 0.85
