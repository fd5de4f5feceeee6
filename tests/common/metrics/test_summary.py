import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import logit, softmax
from sklearn import metrics

from fedretina.core.records import total
from fedretina.metrics.calibration import ece_sweep
from fedretina.metrics.figures import figures, point_figures, under_shift
from fedretina.metrics.summary import summarize, tally

FOUR, TWO = list("abcd"), ["no", "yes"]


def scored(seed, classes, size=120):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(size) % classes
    return rng.normal(size=(size, classes)) + 1.5 * np.eye(classes)[labels], labels


def test_four_class_figures_match_scikit_learn():
    logits, labels = scored(0, 4)
    p = softmax(logits, axis=1)
    called = p.argmax(axis=1)
    got = point_figures(tally(logits, labels), FOUR)
    assert got["accuracy"] == pytest.approx(metrics.accuracy_score(labels, called))
    assert got["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, called)
    )
    assert got["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, p, multi_class="ovr"), abs=1e-4
    )
    assert got["loss"] == pytest.approx(metrics.log_loss(labels, p))
    assert got["brier"] == pytest.approx(metrics.brier_score_loss(labels, p))
    assert got["ece_sweep"] == pytest.approx(ece_sweep(p.max(axis=1), called == labels))
    assert got["sensitivity"]["b"] == pytest.approx(metrics.recall_score(labels == 1, called == 1))
    assert got["specificity"]["b"] == pytest.approx(metrics.recall_score(labels != 1, called != 1))


def test_two_class_figures_use_the_threshold():
    logits, labels = scored(1, 2)
    p = softmax(logits, axis=1)[:, 1]
    got = point_figures(tally(logits, labels, 0.3), TWO)
    assert got["sensitivity"] == pytest.approx(metrics.recall_score(labels, p >= 0.3))
    assert got["specificity"] == pytest.approx(metrics.recall_score(1 - labels, p < 0.3))
    assert got["brier"] == pytest.approx(metrics.brier_score_loss(labels, p))
    assert got["ece_sweep"] == pytest.approx(ece_sweep(p, labels))


def test_pooled_auc_is_not_the_mean_of_the_sites():
    def site(negative, positive):
        return tally(np.array([[0, logit(negative)], [0, logit(positive)]]), np.array([0, 1]))

    a, b = site(0.1, 0.4), site(0.6, 0.9)
    assert [point_figures(t, TWO)["auc"] for t in (a, b, a + b)] == [1, 1, 0.75]


@example(1, 2, 700)
@example(2, 9, 700)
@given(st.integers(0, 10**6), st.integers(2, 40), st.just(40))
def test_any_split_over_sites_gives_the_pooled_figures_and_intervals(seed, sites, size):
    logits, labels = scored(seed, 4, size)
    patients = np.arange(size) // 2
    owner = np.random.default_rng(seed).integers(sites, size=size)

    def summary(rows):
        return summarize(logits[rows], labels[rows], patients[rows], seed=1, threshold=None)

    whole = figures(summary(owner >= 0), FOUR)
    summed = figures(total(summary(owner == site) for site in range(sites)), FOUR)
    for key in ("accuracy", "auc", "ece_sweep", "brier"):
        assert summed[key] == pytest.approx(whole[key])
        assert summed["intervals"][key] == pytest.approx(whole["intervals"][key])


def test_intervals_resample_patients_not_images():
    logits, labels = scored(2, 2, 200)

    def width(copies, patients):
        summary = summarize(
            logits.repeat(copies, 0), labels.repeat(copies), patients, seed=1, threshold=None
        )
        got = figures(summary, TWO)
        return got["accuracy"], np.ptp(got["intervals"]["accuracy"])

    accuracy, plain = width(1, np.arange(200))
    assert plain == pytest.approx(2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 200), rel=0.15)
    assert width(9, np.arange(200).repeat(9))[1] == pytest.approx(plain, rel=0.1)
    assert width(9, np.arange(1800))[1] == pytest.approx(plain / 3, rel=0.2)


@pytest.mark.parametrize("size", [16, 2000])
def test_an_aucs_interval_does_not_depend_on_how_bunched_the_scores_are(size):
    logits, labels = scored(3, 2, size)
    wide, bunched = (
        figures(summarize(each, labels, np.arange(size), seed=1, threshold=None), TWO)
        for each in (logits, logits / 100)
    )
    assert bunched["intervals"]["auc"] == pytest.approx(wide["intervals"]["auc"], abs=2e-3)


def test_a_site_without_images_has_no_figures():
    nothing = np.empty(0, int)
    got = figures(summarize(np.empty((0, 4)), nothing, nothing, seed=1, threshold=None), FOUR)
    assert (got["n"], got["accuracy"], got["auc"], got["intervals"]["auc"]) == (0, None, None, None)


def test_a_loss_of_sensitivity_shows_even_where_accuracy_rises():
    labels = np.repeat([0, 1], [900, 100])
    clean = labels | (np.arange(1000) < 200)
    shifted = labels & (np.arange(1000) >= 960)

    def summary(called):
        return summarize(np.eye(2)[called], labels, np.arange(1000), seed=1, threshold=None)

    got = under_shift(summary(clean), summary(shifted), TWO)
    assert (got["accuracy_drop"], got["sensitivity_drop"]) == pytest.approx((-0.14, 0.6))
    assert got["specificity_drop"] == pytest.approx(-2 / 9)
    assert got["intervals"]["sensitivity_drop"] == pytest.approx([0.504, 0.696], abs=0.02)
