"""No verdict from too few cases, nor from none."""

import json
import re

import pandas as pd
import pytest

from fedretina.report import write_report
from fedretina_cli.results import show_result
from local import federate, metrics
from report_pages import opening_of, store, table, text_of

HANDFUL = "its images of referable come from a handful of patients."


@pytest.fixture(scope="module")
def screened(fundus_sites, tmp_path_factory):
    return federate(tmp_path_factory.mktemp("few"), fundus_sites, task="dr", test_fraction=0.2)


def test_few_cases_give_no_verdict_on_joining(screened, capsys):
    assert 0 < sum(metrics(screened)["test"]["confusion"][1]) < 10
    write_report(screened)
    assert set(table(screened, "joining")["Worth it?"]) == {"too few cases"}
    assert "too few cases to tell whether joining was worth it" in text_of(screened)
    show_result(screened)
    lines = capsys.readouterr().out.splitlines()
    for start in ("balanced accuracy", "AUC", "all sites"):
        (line,) = (line for line in lines if line.strip().startswith(start))
        assert line.endswith("(too few cases)")


@pytest.mark.parametrize(
    ("confusion", "warnings", "verdict"),
    [
        ([[12, 1], [1, 0]], [], "too few cases"),
        ([[120, 10], [1, 0]], [], "too few cases"),
        ([[120, 10], [10, 30]], [f"The test set is too small: {HANDFUL}"], "too few cases"),
        ([[120, 10], [10, 30]], [], "no"),
    ],
)
def test_stored_intervals_of_too_few_cases_are_not_believed(
    screened, copy_of, confusion, warnings, verdict
):
    folder = copy_of(screened)
    store(folder, confusion, [-0.3, -0.1], warnings)
    write_report(folder)
    assert set(table(folder, "joining")["Worth it?"]) == {verdict}
    assert ("did not pay" in text_of(folder)) == (verdict == "no")


@pytest.mark.parametrize(
    ("confusion", "bounds", "opening"),
    [
        ([[4, 1], [1, 0]], [0.1, 0.3], "too few cases to tell what the faults do to sensitivity, "),
        ([[90, 9], [1, 0]], [-0.1, 0.3], "too few cases to tell .* to sensitivity and AUC"),
        ([[90, 9], [1, 0]], [0.1, 0.3], "measurably worse .* specificity fell"),
    ],
)
def test_faults_are_judged_only_by_figures_with_enough_cases(
    audited, copy_of, confusion, bounds, opening
):
    folder = copy_of(audited)
    store(folder, confusion, bounds)
    write_report(folder)
    assert re.search(opening, opening_of(folder))
    assert "There are too few cases to tell what the faults do" in text_of(folder)
    for name in ("sites", "groups"):
        assert table(folder, name)["AUC low"].isna().all()
        assert table(folder, f"{name}-by-shift").filter(like="low").isna().all(axis=None)


@pytest.mark.parametrize(
    ("drusen", "said"),
    [(1, "too few cases of DRUSEN to tell which class"), (10, "It was weakest on DRUSEN")],
)
def test_a_class_of_few_cases_is_not_called_the_weakest(federated, copy_of, drusen, said):
    folder, result = copy_of(federated), metrics(federated)
    result["test"]["confusion"] = [[30, 0, 0, 0], [0, 30, 0, 0], [drusen, 0, 0, 0], [0, 0, 0, 30]]
    result["test"]["sensitivity"] = {"CNV": 1, "DME": 1, "DRUSEN": 0, "NORMAL": 1}
    result["test"]["intervals"]["sensitivity"] = dict.fromkeys(result["classes"], (0, 1))
    del result["date"]  # As the first release stored it.
    (folder / "metrics.json").write_text(json.dumps(result | {"warnings": []}))
    write_report(folder)
    assert said in text_of(folder)


def test_a_study_of_few_cases_ranks_no_strategy(heterogeneity_study, copy_of):
    folder = copy_of(heterogeneity_study)
    for run in folder.glob("runs/*"):
        store(run, [[1, 1, 1, 1]] * 4, [0.1, 0.4])
    write_report(folder)
    assert opening_of(folder) == "There are too few cases to compare the strategies."


def test_a_study_of_few_cases_ranks_no_model(robustness_study):
    assert opening_of(robustness_study).startswith("There are too few cases to compare the models")
    assert "measurably" not in text_of(robustness_study)
    assert pd.read_csv(robustness_study / "results.csv").auc_low.isna().all()
    assert pd.read_csv(robustness_study / "figure-3.csv").AUC[0].endswith("(too few cases)")
