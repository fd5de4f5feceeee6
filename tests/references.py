"""The clinical figures by scikit-learn, statsmodels and pandas, from a table of predictions.

The table has `truth` and `called` (whether referral is needed, and was advised), and `risk`.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import logit
from sklearn import metrics

from fedretina.settings.tasks import needing_referral


def predictions(folder, classes):
    return with_referral(pd.read_csv(folder / "predictions.csv", dtype={"patient": str}), classes)


def with_referral(table, classes):
    ill = needing_referral(classes)
    return table.assign(
        truth=table["label"].isin(ill),
        called=table["prediction"].isin(ill),
        risk=table[[f"p_{name}" for name in ill]].sum(axis=1),
        grade=table["label"].map(list(classes).index),
        called_grade=table["prediction"].map(list(classes).index),
    )


def worst(table, *keys):
    return table.groupby(list(keys))[["truth", "called", "risk", "grade", "called_grade"]].max()


def weights_at(truth, prevalence):
    """Under them the cases make up that share."""
    share = truth.mean()
    return np.where(truth, (prevalence or share) / share, (1 - (prevalence or share)) / (1 - share))


def calibration_fits(table):
    truth, scores = table["truth"].to_numpy(float), logit(table["risk"].to_numpy())
    family = sm.families.Binomial()
    return (
        sm.GLM(truth, sm.add_constant(scores), family).fit(),
        sm.GLM(truth, np.ones(len(truth)), family, offset=scores).fit(),
    )


def assert_rates(got, table, prevalence=None):
    truth, called = table["truth"].to_numpy(), table["called"].to_numpy()
    weights = weights_at(truth, prevalence)
    confusion = metrics.confusion_matrix(truth, called)
    assert got["confusion"] == confusion.tolist()
    expected = {
        "n": len(table),
        "prevalence": prevalence or truth.mean(),
        "sensitivity": metrics.recall_score(truth, called),
        "specificity": metrics.recall_score(~truth, ~called),
        "ppv": metrics.precision_score(truth, called, sample_weight=weights),
        "npv": metrics.precision_score(~truth, ~called, sample_weight=weights),
        "referrals_per_1000": 1000 * np.average(called, weights=weights),
        "missed_per_1000": 1000 * np.average(truth & ~called, weights=weights),
        "missed": confusion[1, 0],
        "false_alarms": confusion[0, 1],
    }
    assert {name: got[name] for name in expected} == pytest.approx(expected)


def assert_referral(got, table, prevalence=None):
    assert_rates(got, table, prevalence)
    truth, risk = table["truth"], table["risk"].clip(0, 1)
    assert got["auc"] == pytest.approx(metrics.roc_auc_score(truth, risk), abs=5e-4)
    assert got["brier"] == pytest.approx(metrics.brier_score_loss(truth, risk))
    if risk[truth].min() > risk[~truth].max():
        assert got["calibration_slope"] is None
        return
    slope, intercept = calibration_fits(table)
    assert got["calibration_slope"] == pytest.approx(slope.params[1], abs=1e-4)
    assert got["calibration_intercept"] == pytest.approx(intercept.params[0], abs=1e-4)


def kappa(table):
    grades = table["grade"], table["called_grade"]
    return metrics.cohen_kappa_score(*grades, weights="quadratic", labels=range(5))


def assert_by_image_eye_and_patient(got, table, prevalence=None):
    patient = [key for key in ("site", "patient") if key in table]
    units = {"eyes": worst(table, *patient, "eye"), "patients": worst(table, *patient)}
    assert_referral(got.get("referral", got), table, prevalence)
    if "kappa" in got:
        assert got["kappa"] == pytest.approx(kappa(table))
    for name, rows in units.items():
        if not len(rows):
            assert got[name] is None
            continue
        assert_referral(got[name], rows, prevalence)
        if "kappa" in got:
            assert got[name]["kappa"] == pytest.approx(kappa(rows))
