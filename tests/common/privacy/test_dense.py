"""Sums that went through vectors of a fixed length, against the open sums and scikit-learn."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from fedretina.core.records import total
from fedretina.core.rows import Rows
from fedretina.learning.examples import Examples
from fedretina.learning.moments import moments_of
from fedretina.metrics.figures import figures, under_shift
from fedretina.metrics.summary import summarize, zero_summary
from fedretina.privacy.dense import from_vector, to_vector, zero_vector
from fedretina.privacy.grids import FINE
from fedretina.protocol.request import Dimensions
from fedretina.protocol.requests.describe import Describe


def securely(parts, zero):
    summed = zero_vector(zero, FINE)
    for part in parts:
        summed.add(to_vector(part, zero, FINE, len(parts)).memory)
    return from_vector(summed, zero, FINE, len(parts))


def scored(images, classes, spread, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=images)
    return spread * (rng.normal(size=(images, classes)) + 1.2 * np.eye(classes)[labels]), labels


def both_ways(logits, labels):
    patients = np.arange(len(labels)) // 2
    parts = [
        summarize(logits[rows], labels[rows], patients[rows], seed=1, threshold=None)
        for rows in (patients % 3 == site for site in range(3))
    ]
    return total(parts), securely(parts, zero_summary(logits.shape[1]))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("spread", [0.05, 1, 5])
@pytest.mark.parametrize("images", [120, 3000])
def test_figures_and_intervals_are_those_of_the_open_sum(images, spread, classes):
    logits, labels = scored(images, classes, spread)
    plain, masked = (figures(each, "abcd"[:classes]) for each in both_ways(logits, labels))
    scores = softmax(logits, axis=1)
    auc = roc_auc_score(labels, scores[:, 1] if classes == 2 else scores, multi_class="ovr")
    assert masked["auc"] == pytest.approx(auc, abs=5e-4)
    assert masked["confusion"] == plain["confusion"]
    for name in ("accuracy", "loss", "brier"):
        assert masked[name] == pytest.approx(plain[name], abs=1e-12)
        assert masked["intervals"][name] == pytest.approx(plain["intervals"][name], abs=1e-12)
    assert masked["ece"] == pytest.approx(plain["ece"], abs=2e-3)
    low, high = plain["intervals"]["auc"]
    assert masked["intervals"]["auc"] == pytest.approx([low, high], abs=0.15 * (high - low))


def test_a_paired_interval_stays_paired():
    logits, labels = scored(400, 2, 2)
    shifted = logits + np.random.default_rng(1).normal(size=logits.shape)
    plain, masked = (
        under_shift(clean, other, "ab")["intervals"]["auc_drop"]
        for clean, other in zip(both_ways(logits, labels), both_ways(shifted, labels), strict=True)
    )
    assert masked == pytest.approx(plain, abs=0.15 * (plain[1] - plain[0]))


def test_a_site_without_images_adds_nothing():
    logits, labels = scored(50, 4, 1)
    one, zero = summarize(logits, labels, np.arange(50), seed=1, threshold=None), zero_summary(4)
    assert figures(securely([zero, one, zero], zero), "abcd") == figures(
        securely([one], zero), "abcd"
    )
    assert figures(securely([zero] * 3, zero), "abcd") == figures(zero, "abcd")


def test_ten_sites_of_60000_rows_do_not_overflow():
    """Features a thousand times a ResNet's, and every score in one bin."""
    rng, weights = np.random.default_rng(0), np.array([0.5, 400.0])
    labels = (np.arange(60_000) % 800 == 0).astype(np.intp)
    sites = [(1000 * rng.gamma(2, size=(60_000, 16))).astype(np.float32) for _ in range(10)]
    parts = [
        moments_of(Examples(Rows(rows, np.arange(len(rows))), labels), weights) for rows in sites
    ]
    summed = securely(parts, Describe(class_weights=weights).zero(Dimensions(2, 16)))
    assert summed.features.count == 600_000
    np.testing.assert_allclose(summed.scatter.products, total(parts).scatter.products, rtol=1e-15)
    everything = np.concatenate(sites).astype(np.float64)
    np.testing.assert_allclose(summed.features.squares, (everything**2).sum(axis=0), rtol=1e-6)

    certain = np.tile([0.0, 40.0], (60_000, 1))
    one = summarize(certain, labels, np.arange(60_000) // 100, seed=1, threshold=None)
    tested = securely([one] * 10, zero_summary(2))
    assert tested.observed.by_class[1].counts.tolist() == [[600_000]]
    assert tested.observed.by_class[1].score_sums.tolist() == [[600_000]]
    np.testing.assert_array_equal(tested.replicates.confusion, 10 * one.replicates.confusion)
