"""Made-up scores, summed over sites in the open and under masks, against the pooled references."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import references
from fedretina.core.records import total
from fedretina.metrics.assessment import Cases, assess, assessed_figures, zero_assessment
from fedretina.metrics.curves import curves
from fedretina.metrics.decision import decide
from fedretina.metrics.figures import differences, figures
from fedretina.metrics.summary import summarize, tally, zero_tally
from fedretina.metrics.thresholds import chosen_threshold
from fedretina.privacy.dense import from_vector, to_vector, zero_vector
from fedretina.privacy.grids import FINE
from fedretina.settings.operating import OperatingPoint
from fedretina.settings.tasks import TASKS

DR, GRADES, OCT = (TASKS[task].classes for task in ("dr", "dr-grade", "oct"))


def securely(parts, zero):
    summed = zero_vector(zero, FINE)
    for part in parts:
        summed.add(to_vector(part, zero, FINE, len(parts)).memory)
    return from_vector(summed, zero, FINE, len(parts))


def scored(classes, images=300, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(classes), images, p=softmax(-np.arange(len(classes)) / 2))
    noise = rng.normal(size=(images, len(classes)))
    return spread * (noise + 1.5 * np.eye(len(classes))[labels]), labels


def summary(logits, labels, threshold=None):
    return summarize(logits, labels, np.arange(len(labels)), seed=1, threshold=threshold)


@pytest.mark.parametrize(
    ("classes", "threshold", "prevalence", "sites", "masked"),
    [
        (DR, 0.3, None, 1, False),
        (DR, 0.3, 0.05, 7, False),
        (DR, 0.6, 0.05, 3, True),
        (OCT, None, 0.2, 4, False),
        (OCT, 0.8, None, 3, True),
        (GRADES, None, None, 5, False),
        (GRADES, 0.4, 0.1, 3, True),
    ],
)
def test_any_split_gives_the_pooled_figures(classes, threshold, prevalence, sites, masked):
    (logits, labels), rng = scored(classes, seed=sites), np.random.default_rng(sites)
    patients, eyes = rng.integers(200, size=300), rng.choice(["left", "right", ""], 300)
    owner = rng.integers(sites, size=200)[patients]
    parts = [
        assess(
            logits[own],
            Cases(labels[own], patients[own], eyes[own]),
            classes,
            seed=1,
            threshold=threshold,
        )
        for own in (owner == site for site in range(sites))
    ]
    summed = securely(parts, zero_assessment(classes)) if masked else total(parts)

    p, names = softmax(logits, axis=1), np.array(classes)
    table = pd.DataFrame(p, columns=[f"p_{name}" for name in classes]).assign(
        label=names[labels],
        prediction=names[decide(p, threshold, classes)],
        patient=patients,
        eye=np.where(eyes == "", None, eyes),
    )
    table = references.with_referral(table, classes)
    if threshold:
        assert (table["called"] == (table["risk"] >= threshold)).all()
    got = assessed_figures(summed, classes, prevalence)
    assert ("kappa" in got) == (classes == GRADES)
    references.assert_by_image_eye_and_patient(got, table, prevalence)


def test_a_decision_follows_the_grades_order_and_the_thresholds_side():
    torn = np.array([[0.45, 0.05, 0.05, 0.05, 0.4]])
    assert [decide(torn, threshold, GRADES)[0] for threshold in (None, 0.5, 0.6)] == [2, 2, 1]
    scan = np.array([[0.1, 0.25, 0.05, 0.6]])
    assert [OCT[decide(scan, t, OCT)[0]] for t in (None, 0.3, 0.5)] == ["NORMAL", "DME", "NORMAL"]


def test_classes_that_say_nothing_of_referral_have_no_such_figures():
    logits, labels = scored("abc")
    cases = Cases(labels, np.arange(300), np.full(300, "left"))
    got = assessed_figures(assess(logits, cases, "abc", seed=1, threshold=None), "abc", None)
    assert got.keys().isdisjoint({"referral", "patients", "eyes", "ppv", "kappa"})


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("spread", [0.01, 1, 6])
def test_a_target_is_reached_at_the_least_cost(spread, masked):
    logits, labels = scored(DR, 1000, spread=spread)
    risk, counted = softmax(logits, axis=1)[:, 1], tally(logits, labels)
    scores = (securely([counted], zero_tally(2)) if masked else counted).by_class[1]
    alarms, found, _ = metrics.roc_curve(labels, risk, drop_intermediate=False)
    rates = {"sensitivity": found, "specificity": 1 - alarms}
    for aim, other in (list(rates), reversed(rates)):
        for target in (0.5, 0.9, 1):
            called = risk >= chosen_threshold(scores, OperatingPoint(**{f"target_{aim}": target}))
            got = {"sensitivity": called[labels == 1].mean()}
            got["specificity"] = 1 - called[labels == 0].mean()
            assert got[aim] >= target
            best = rates[other][rates[aim] >= target].max()
            # Scores that share a bin cannot be parted.
            assert got[other] == pytest.approx(best, abs=0.02 if spread < 1 else 1e-9)


def test_a_target_needs_its_class_and_no_other():
    ill = tally(np.c_[np.zeros(10), np.arange(10)], np.ones(10, int)).by_class[1]
    assert chosen_threshold(ill, OperatingPoint(target_specificity=0.9)) is None
    assert chosen_threshold(ill, OperatingPoint(target_sensitivity=0.9)) < 0.5


@pytest.mark.parametrize("prevalence", [None, 0.07])
def test_curves_give_their_thresholds_and_net_benefit(prevalence):
    logits, labels = scored(DR, spread=3)
    risk, got = softmax(logits, axis=1)[:, 1], curves(tally(logits, labels), DR, prevalence)
    first, *corners = zip(*got["roc"]["referable"].values(), strict=True)
    assert first == (0, 0, None)
    for alarms, found, threshold in corners:
        rates = [(risk[labels == label] >= threshold).mean() for label in (0, 1)]
        assert [alarms, found] == pytest.approx(rates, abs=1e-4)

    weights = references.weights_at(labels == 1, prevalence)
    for threshold, *benefits in list(zip(*got["decision"].values(), strict=True))[::7]:
        for benefit, called in zip(benefits, (risk >= threshold, risk >= 0), strict=True):
            cells = metrics.confusion_matrix(labels, called, sample_weight=weights, normalize="all")
            odds = threshold / (1 - threshold)
            assert benefit == pytest.approx(cells[1, 1] - odds * cells[0, 1], abs=1e-4)


def test_with_one_image_a_patient_the_intervals_are_statsmodels():
    logits, labels = scored(DR, 80)
    got = figures(summary(logits, labels), DR)
    (cleared, alarms), (missed, found) = got["confusion"]
    counts = {
        "sensitivity": (found, missed),
        "specificity": (cleared, alarms),
        "ppv": (found, alarms),
        "npv": (cleared, missed),
    }
    for name, (hits, others) in counts.items():
        wilson = proportion_confint(hits, hits + others, method="wilson")
        assert got["intervals"][name] == pytest.approx(wilson, abs=0.01)
    youden = confint_proportions_2indep(found, found + missed, alarms, alarms + cleared, "newcomb")
    assert got["intervals"]["balanced_accuracy"] == pytest.approx(np.add(youden, 1) / 2, abs=0.005)
    table = pd.DataFrame({"truth": labels, "risk": softmax(logits, axis=1)[:, 1]})
    wald = references.calibration_fits(table)[0].conf_int()[1]
    assert got["intervals"]["calibration_slope"] == pytest.approx(wald, abs=0.03)


def test_a_perfect_score_on_few_cases_claims_no_certainty():
    labels = np.repeat([0, 1], [40, 10])
    perfect = summary(4 * np.eye(2)[labels], labels)
    got = figures(perfect, DR, prevalence=0.1)
    assert (got["sensitivity"], got["auc"], got["ppv"], got["calibration_slope"]) == (1, 1, 1, None)
    wilson = proportion_confint(10, 10, method="wilson")
    assert got["intervals"]["sensitivity"] == pytest.approx(wilson, abs=0.02)
    for name in ("auc", "ppv", "npv", "balanced_accuracy"):
        assert got["intervals"][name][0] < 0.98 < got["intervals"][name][1] == 1
    low, high = differences(perfect, perfect, DR)["intervals"]["sensitivity"]
    assert low < -0.25 < 0.25 < high
