"""scikit-learn's figures for the rows of a table of predictions."""

import pytest
from sklearn import metrics


def sklearn_figures(rows):
    ill, called = rows.label == "referable", rows.prediction == "referable"
    return {
        "n": len(rows),
        "accuracy": metrics.accuracy_score(ill, called),
        "balanced_accuracy": metrics.balanced_accuracy_score(ill, called),
        "auc": metrics.roc_auc_score(ill, rows.p_referable),
        "brier": metrics.brier_score_loss(ill, rows.p_referable),
        "loss": metrics.log_loss(ill, rows.p_referable),
        "sensitivity": metrics.recall_score(ill, called),
        "ppv": metrics.precision_score(ill, called),
        "specificity": metrics.recall_score(ill, called, pos_label=False),
    }


def assert_figures(found, expected, *, masked=False):
    """Masks may tie two close scores, and among so few images one tie shows in the AUC."""
    for name, value in expected.items():
        allowed = 1.5e-3 if masked and name == "auc" else 1e-6
        assert found[name] == pytest.approx(value, abs=allowed), (name, found[name], value)
