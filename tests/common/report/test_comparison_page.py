"""The page of two models on the same patients."""

import json

import pytest
from sklearn.metrics import recall_score, roc_auc_score

from fedretina.api import load_model
from fedretina.report import write_report
from local import metrics
from report_pages import opening_of, shown, table, text_of, words_in


def test_the_differences_are_the_second_models_less_the_firsts(compared, rivals, fundus_sites):
    labels = {}
    for site in fundus_sites[1:]:
        rows = (line.split(",") for line in (site / "labels.csv").read_text().splitlines()[1:])
        labels |= {str(site / f"{name}.jpeg"): int(level) >= 2 for name, level, _ in rows}
    truth, figures, right = list(labels.values()), [], []
    for run in rivals:
        with pytest.warns(match="synthetic"):
            answers = load_model(run).predict(list(labels), answer_all=True)
        called = answers.prediction == "referable"
        figures.append([roc_auc_score(truth, answers.p_referable), recall_score(truth, called)])
        right.append(called == truth)
    saved = table(compared, "differences").set_index("Figure").loc[["AUC", "Sensitivity"]]
    for run, expected in zip(rivals, figures, strict=True):
        assert list(saved[run.name]) == pytest.approx(expected)
    assert list(saved.Difference) == pytest.approx([b - a for a, b in zip(*figures, strict=True)])
    assert any(saved.Difference)
    assert shown(compared, "agreement")["Only rival"] == [str(sum(right[1] & ~right[0]))]
    assert "Sensitivity by patient" in shown(compared, "differences")
    assert {"coast", "healthy", "All sites"} <= words_in(compared / "plots/differences.svg")
    assert set(table(compared, "roc").Model) == {"run", "rival"}


@pytest.mark.parametrize(
    ("bounds", "opening", "better", "lower_error"),
    [
        ([0.01, 0.2], "rival has the higher AUC, sensitivity and specificity.", "rival", "run"),
        ([-0.2, -0.01], "run has the higher AUC, sensitivity and specificity.", "run", "rival"),
        ([0.0, 0.2], "no difference was shown in AUC, sensitivity and", "not shown", "not shown"),
        (None, "too few cases among 38 synthetic test images", "too few cases", "too few cases"),
    ],
)
def test_a_model_is_better_only_by_the_whole_interval(
    compared, copy_of, bounds, opening, better, lower_error
):
    folder, result = copy_of(compared), metrics(compared)
    gaps = result["comparison"]["difference"]
    gaps["intervals"] = dict.fromkeys(gaps["intervals"], bounds)
    result["comparison"]["sites"]["healthy"] = None
    (folder / "metrics.json").write_text(json.dumps(result))
    write_report(folder)
    assert opening in opening_of(folder)
    rows = shown(folder, "differences")
    assert (rows["AUC"][-1], rows["Calibration error"][-1]) == (better, lower_error)
    assert "The figures of healthy are withheld" in text_of(folder)


def test_more_classes_are_compared_by_class_and_for_referral(compared_on_scans):
    rows = shown(compared_on_scans, "differences")
    assert {"Balanced accuracy", "Sensitivity for DME", "AUC for referral"} <= rows.keys()
