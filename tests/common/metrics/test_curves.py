import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss, recall_score, roc_auc_score, roc_curve

from fedretina.metrics.calibration import brier_score, ece, ece_sweep
from fedretina.metrics.discrimination import (
    best_threshold,
    roc_auc,
    sensitivity_specificity,
    youden_threshold,
)
from fedretina.metrics.histogram import Histogram

CASES = json.loads((Path(__file__).parent / "ece-sweep-reference.json").read_text())["cases"]
UNTIED = [case for case in CASES if not case["equal_mass_depends_on_tie_order"]]
seeds = st.integers(0, 10**6)


def tied_scores(seed, size=60):
    rng = np.random.default_rng(seed)
    scores = rng.random(size).round(rng.integers(1, 4))
    labels = (rng.random(size) < scores).astype(int)
    labels[:2] = 0, 1
    return scores, labels


@pytest.mark.parametrize("case", UNTIED, ids=lambda case: case["name"])
def test_ece_sweep_matches_the_reference(case):
    expected = case["expected"]["sweep_l1_equal_mass"]["value"]
    assert ece_sweep(case["scores"], case["labels"]) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_ece_matches_the_reference(case):
    expected = case["expected"]["ece15_l1_equal_width"]
    assert ece(case["scores"], case["labels"]) == pytest.approx(expected, abs=1e-12)


@given(seeds)
def test_ece_sweep_ignores_row_order_even_with_ties(seed):
    scores, labels = tied_scores(seed)
    order = np.random.default_rng(seed).permutation(len(scores))
    assert ece_sweep(scores[order], labels[order]) == pytest.approx(ece_sweep(scores, labels))


def test_a_constant_calibrated_score_has_no_error():
    assert ece_sweep([0.3] * 10, [1] * 3 + [0] * 7) == pytest.approx(0)


@given(seeds)
def test_auc_matches_scikit_learn(seed):
    scores, labels = tied_scores(seed)
    assert roc_auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))


@given(seeds)
def test_the_threshold_has_the_best_youden_index(seed):
    scores, labels = tied_scores(seed)
    called = scores >= youden_threshold(Histogram.of_scores(scores, labels))
    false_rate, true_rate, _ = roc_curve(labels, scores)
    reached = called[labels == 1].mean() - called[labels == 0].mean()
    assert reached == pytest.approx((true_rate - false_rate).max())


def test_undefined_values_are_none():
    assert roc_auc([0.2, 0.9], [1, 1]) is None
    assert ece([], []) is None
    assert ece_sweep([], []) is None


@pytest.mark.parametrize(
    ("scores", "labels"), [([1.5], [1]), ([float("nan")], [1]), ([0.5], [2]), ([0.5], [0, 1])]
)
def test_logits_and_grades_are_refused(scores, labels):
    with pytest.raises(ValueError, match="must"):
        roc_auc(scores, labels)


@given(st.integers(0, 10**6))
def test_brier_and_the_decision_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.random(40).round(1), np.append([0, 1], rng.integers(2, size=38))
    assert brier_score(scores, labels) == pytest.approx(brier_score_loss(labels, scores))
    recalls = [recall_score(labels, scores >= 0.5, pos_label=label) for label in (1, 0)]
    assert sensitivity_specificity(scores, labels, 0.5) == pytest.approx(recalls)
    false_positives, true_positives, _ = roc_curve(labels, scores, drop_intermediate=False)
    best = sum(sensitivity_specificity(scores, labels, best_threshold(scores, labels))) - 1
    assert best == pytest.approx((true_positives - false_positives)[1:-1].max())
