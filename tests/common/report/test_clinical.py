"""What a page shows of a screening test, against scikit-learn and statsmodels."""

import json

import pandas as pd
import pytest
from sklearn import metrics as sklearn

import references
from fedretina.report import write_report
from fedretina.report.referring import Referring
from fedretina.results.documents import read_study
from fedretina.results.model_file import open_model
from local import metrics
from report_pages import facts, opening_of, shown, table, text_of, words_in


def predictions_of(folder):
    return references.predictions(folder, metrics(folder)["classes"])


def values(folder, name):
    return {title: cells[0].split()[0] for title, cells in shown(folder, name).items()}


@pytest.mark.parametrize(
    ("result", "prevalence", "said"),
    [("graded", 0.1, "the stated prevalence of 10.0%"), ("evaluated", None, "this test's prev")],
)
def test_the_operating_point_holds_at_its_prevalence(request, result, prevalence, said):
    folder = request.getfixturevalue(result)
    rows = predictions_of(folder)
    truth, called = rows.truth, rows.called
    weights = references.weights_at(truth, prevalence)
    assert values(folder, "operating-point") == {
        "Sensitivity": f"{sklearn.recall_score(truth, called):.1%}",
        "Specificity": f"{sklearn.recall_score(~truth, ~called):.1%}",
        "PPV": f"{sklearn.precision_score(truth, called, sample_weight=weights):.1%}",
        "NPV": f"{sklearn.precision_score(~truth, ~called, sample_weight=weights):.1%}",
        "Referrals per 1,000": f"{1000 * weights[called].mean() * called.mean():,.1f}",
        "Missed cases per 1,000": f"{1000 * weights[truth & ~called].sum() / len(rows):,.1f}",
    }
    assert f"hold at {said}" in text_of(folder)
    assert ("probabilities are taken as they are" in text_of(folder)) == bool(prevalence)

    slope, intercept = references.calibration_fits(rows)
    fitted = table(folder, "calibration").Value[:2]
    assert list(fitted) == pytest.approx([slope.params[1], intercept.params[0]], abs=1e-3)
    benefit = table(folder, "decision-curve").set_index("Threshold probability").Model[0.2]
    referred = rows.risk >= 0.2
    gained = weights[referred & truth].sum() - weights[referred & ~truth].sum() / 4
    assert benefit == pytest.approx(gained / len(rows), abs=1e-4)


def test_grades_are_given_by_image_eye_and_patient(graded):
    rows, units = predictions_of(graded), shown(graded, "units")
    by = [rows, *(references.worst(rows, "patient", *eye) for eye in (["eye"], []))]
    assert units["Number"] == [str(len(each)) for each in by]
    assert units["Missed"] == [str(sum(each.truth & ~each.called)) for each in by]
    assert units["False alarms"] == [str(sum(~each.truth & each.called)) for each in by]
    kappas = [cell.split()[0].replace("−", "-") for cell in units["Quadratic kappa"]]
    assert kappas == [f"{references.kappa(each):z.3f}" for each in by]
    assert f"quadratic kappa of {units['Quadratic kappa'][0].split()[0]}" in opening_of(graded)
    met = "reached" if sklearn.recall_score(rows.truth, rows.called) >= 0.5 else "fell short of"
    assert f"of 50%. On these images, the sensitivity {met} that." in text_of(graded)
    assert "for a sensitivity of at least 50%" in facts(graded)["Threshold"]
    assert "being moderate, severe or proliferative" in facts(graded)["Threshold"]


def test_each_threshold_of_the_roc_table_gives_its_point(graded):
    rows, roc = predictions_of(graded), table(graded, "roc").query("Class == 'referral'")
    assert list(roc.columns[-2:]) == ["format", "Threshold"]
    assert len(roc) > 2
    for threshold, sensitivity in zip(roc.Threshold[1:], roc.Sensitivity[1:], strict=True):
        found = (rows.risk[rows.truth] >= threshold).mean()
        assert found == pytest.approx(sensitivity, abs=1e-4)


def test_the_flow_adds_up_in_the_table_and_the_diagram(evaluated):
    scored, flow = predictions_of(evaluated), shown(evaluated, "flow")
    assert flow == {
        "Files found": ["86", "–"],
        "Excluded: the model was fitted on them or on their patients": [str(86 - len(scored)), "–"],
        "Analysed": [str(len(scored)), "–"],
        "Test set": [str(len(scored)), str(scored.patient.nunique())],
    }
    boxes = {"86 files found", f"{86 - len(scored)} excluded", f"{len(scored)} images analysed"}
    assert boxes <= words_in(evaluated / "plots/flow.svg")


def test_subgroups_go_by_column_and_say_what_is_withheld(graded, copy_of):
    folder, result = copy_of(graded), metrics(graded)
    group = next(iter(result["groups"].values()))
    result["group_by"], result["ungrouped"] = "sex,age,town", {"sex": 0, "age": 7, "town": 40}
    result["groups"] = {
        f"{column}={value}": group | {"column": column, "value": value}
        for column, value in [("age", "60–69"), ("sex", "f"), ("sex", "m")]
    }
    (folder / "metrics.json").write_text(json.dumps(result))
    write_report(folder)
    assert [list(shown(folder, name)) for name in ("groups", "groups-2")] == [["f", "m"], ["60–69"]]
    assert list(table(folder, "subgroups").Column) == ["sex", "sex", "age"]
    assert {"60–69", "All images"} <= words_in(folder / "plots/subgroups-2.svg")
    assert "By sex," not in text_of(folder)
    assert "By age, 7 test images are in no group below" in text_of(folder)
    assert "By town, no group can be shown" in text_of(folder)


@pytest.mark.parametrize(("threshold", "text"), [(0.12345, "0.123"), (0.99996, "0.99996")])
def test_a_high_threshold_is_not_rounded_to_one(fundus_run, threshold, text):
    card = open_model(fundus_run).card.replace(threshold=threshold)
    assert Referring(card).rule.endswith(f" is {text} or more.")


def test_the_forest_plot_has_each_site_left_out_and_the_pooled_predictions(validation_study):
    runs = [run for run in read_study(validation_study)["runs"] if run["scheme"] == "left-out"]
    sites = {run["site"]: predictions_of(validation_study / run["folder"]) for run in runs}
    sites["all sites"] = pd.concat(sites.values())
    aucs = {
        site: f"{sklearn.roc_auc_score(rows.truth, rows.risk):.3f}"
        if rows.truth.any()
        else "undefined"
        for site, rows in sites.items()
    }
    rows = shown(validation_study, "left-out")
    assert {site: cells[2].split()[0] for site, cells in rows.items()} == aucs
    assert rows["all sites"][:2] == ["43", "86"]
    drawn = words_in(validation_study / "plots/forest.svg")
    assert {*sites, "AUC", "Sensitivity", "Specificity"} <= drawn
    assert set(aucs.values()) <= {text.split()[0] for text in drawn}
    assert opening_of(validation_study).startswith(
        f"With each of 3 sites left out of training in turn, AUC was {aucs['all sites']}"
    )
    assert "they do not predict a new one" in text_of(validation_study)
