import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, roc_auc_score, roc_curve

from fedretina.metrics.curves import ROC_STEPS, curves, roc_points
from fedretina.metrics.histogram import Histogram
from fedretina.metrics.summary import tally


def scored(seed, classes, size):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(size) % classes
    return rng.normal(size=(size, classes)) + 1.5 * np.eye(classes)[labels], labels


def corners(points):
    return np.c_[points["false_positive_rate"], points["sensitivity"]]


@given(st.integers(0, 10**6), st.integers(2, 3000), st.sampled_from([1, 2, 8]))
def test_roc_points_lie_on_scikit_learns_curve_and_keep_its_area(seed, size, decimals):
    logits, labels = scored(seed, 2, size)
    scores = softmax(logits, axis=1)[:, 1].round(decimals)
    got = corners(roc_points(Histogram.on_logit_scale(scores, labels, np.ones((1, size)))))
    reference = np.column_stack(roc_curve(labels, scores, drop_intermediate=False)[:2])
    assert np.abs(got[:, None] - reference).max(axis=2).min(axis=1).max() < 1e-4
    assert (got[0].tolist(), got[-1].tolist()) == ([0, 0], [1, 1])
    assert len(got) <= ROC_STEPS + 1
    # A small set loses no corner.
    tolerance = 2e-4 if size < 100 else 0.01
    assert auc(*got.T) == pytest.approx(roc_auc_score(labels, scores), abs=tolerance)


@pytest.mark.parametrize(("classes", "size", "bins"), [(2, 120, 5), (2, 900, 10), (4, 900, 10)])
def test_sites_summed_counts_give_scikit_learns_diagrams(classes, size, bins):
    logits, labels = scored(3, classes, size)
    p, names = softmax(logits, axis=1), list("abcd")[:classes]
    got = curves(tally(logits[:50], labels[:50]) + tally(logits[50:], labels[50:]), names)

    asked = (labels, p[:, 1]) if classes == 2 else (p.argmax(axis=1) == labels, p.max(axis=1))
    observed, predicted = calibration_curve(*asked, n_bins=bins)
    assert got["reliability"]["observed"] == pytest.approx(observed, abs=1e-4)
    assert got["reliability"]["predicted"] == pytest.approx(predicted, abs=1e-4)
    assert sum(got["reliability"]["n"]) == size
    assert list(got["roc"]) == (["b"] if classes == 2 else names)
    for name, points in got["roc"].items():
        k = names.index(name)
        expected = roc_auc_score(labels == k, p[:, k])
        assert auc(*corners(points).T) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("size", [0, 5])
def test_a_class_without_both_sides_has_no_curve(size):
    got = curves(tally(np.zeros((size, 2)), np.ones(size, int)), ["no", "yes"])
    assert got["roc"] == {"yes": None}
    assert sum(got["reliability"]["n"]) == size
