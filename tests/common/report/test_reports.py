import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from sklearn.metrics import confusion_matrix, recall_score

from fedretina.report import drawing, write_report
from fedretina.results.documents import read_rounds
from local import federate, metrics
from report_pages import ODD_NAMES, opening_of, source_of, store, table, text_of, words_in


def test_the_opening_and_the_tables_agree_with_the_predictions(federated):
    rows = pd.read_csv(federated / "predictions.csv")
    low, high = metrics(federated)["test"]["intervals"]["accuracy"]
    assert opening_of(federated) == (
        f"The model named the right class for {(rows.label == rows.prediction).mean():.1%} of "
        f"{len(rows)} synthetic test images (95% interval {low:.1%} to {high:.1%})."
    )
    recalls = recall_score(rows.label, rows.prediction, average=None)
    assert list(table(federated, "classes").Sensitivity) == pytest.approx(recalls)
    counts = table(federated, "confusion").filter(like="Called")
    assert np.array_equal(counts, confusion_matrix(rows.label, rows.prediction))

    split = pd.read_csv(federated / "split.csv").query("split == 'train'")
    labels = table(federated, "labels-by-site").query("Images == 'Training'").set_index("Site")
    expected = pd.crosstab(split.site, split.label)
    assert np.array_equal(labels[expected.columns], expected)
    assert "At 1 of the 3 sites, at least one class is missing" in text_of(federated)
    assert "too small to tell" in text_of(federated)
    losses = [record["train_loss"] for record in read_rounds(federated)]
    assert list(table(federated, "learning")["Training loss"]) == pytest.approx(losses)


@pytest.mark.parametrize(
    ("bounds", "verdict", "cell"),
    [
        ([0.01, 0.2], "Joining was worth it", "yes"),
        ([0.0, 0.2], "cannot tell whether joining was worth it", "cannot tell"),
        # One patient gives the same gain in every resample.
        ([1.0, 1.0], "cannot tell whether joining was worth it", "cannot tell"),
        ([-0.2, -0.01], "Joining did not pay", "no"),
    ],
)
def test_joining_is_judged_by_the_whole_interval(federated, copy_of, bounds, verdict, cell):
    folder, result = copy_of(federated), metrics(federated)
    result["alone"]["intervals"]["accuracy_gain"] = bounds
    (folder / "metrics.json").write_text(json.dumps(result))
    write_report(folder)
    pooled = table(folder, "joining").iloc[-1]
    assert verdict in text_of(folder)
    assert [pooled["Gain, points low"], pooled["Gain, points high"]] == bounds
    assert pooled["Worth it?"] == cell
    assert pooled["Shared model"] == pytest.approx(result["test"]["accuracy"])


def test_names_stay_text_in_pages_plots_and_tables(oddly_named):
    shown = [name.replace("\x1b", "\\x1b") for name in ODD_NAMES]
    assert "<script" not in source_of(oddly_named)
    assert all(name in text_of(oddly_named) for name in shown)
    assert {"$\\fra…7*7}}", *shown[2:]} <= words_in(oddly_named / "plots/confusion.svg")
    for plot in ("labels-by-site", "roc-and-reliability"):
        assert set(shown) <= words_in(oddly_named / "plots" / f"{plot}.svg")
    assert table(oddly_named, "sites").Site[2] == "'=1+1"
    assert "'=1+1" in table(oddly_named, "labels")


def test_a_robustness_report_has_every_severity_site_and_group(audited, copy_of):
    folder = copy_of(audited)
    store(folder, [[45, 5], [5, 45]], [0.1, 0.3])
    write_report(folder)
    result, drops = metrics(folder), table(folder, "drops").set_index(["Fault", "Severity"])
    blur = result["severities"]["blur"]["5"]
    assert len(drops) == 9
    assert list(drops.loc["blur", 5].filter(like="AUC drop")) == pytest.approx(
        [blur["auc_drop"], *blur["intervals"]["auc_drop"]]
    )
    assert list(table(audited, "groups").camera) == list(result["groups"]) != []
    assert table(audited, "sites").set_index("Site").AUC.isna().to_dict() == {
        "coast": False,
        "healthy": True,
    }
    assert set(table(audited, "roc").Shift) == set(result["shifts"])
    assert "This report holds one of the test images" in text_of(audited)


def test_the_headline_names_the_worst_harm_at_any_severity(audited, copy_of):
    folder = copy_of(audited)
    store(folder, [[45, 5], [5, 45]], [0.0, 0.3])
    result = metrics(folder)
    result["test"]["sensitivity"] = 0.9
    (folder / "metrics.json").write_text(json.dumps(result))
    write_report(folder)
    assert opening_of(folder).startswith("No simulated fault did measurable harm.")

    worst = result["severities"]["blur"]["5"]
    worst |= {"sensitivity": 0.05, "sensitivity_drop": 0.85}
    worst["intervals"] |= {"sensitivity_drop": [0.7, 0.9], "sensitivity": [0.0, 0.1]}
    (folder / "metrics.json").write_text(json.dumps(result))
    write_report(folder)
    assert opening_of(folder) == (
        "The model does measurably worse on images with blur. At worst, with blur of severity 5, "
        "sensitivity fell from 90.0% to 5.0% (95% interval 0.0% to 10.0%)."
    )


def test_a_local_report_lists_the_files_behind_its_warnings(cli, oct_sites, tmp_path):
    data, run = shutil.copytree(oct_sites[0], tmp_path / "data"), tmp_path / "run"
    shutil.copy(next(data.glob("CNV/*")), data / "DME/DME-4021-1.jpeg")
    status, output, _ = cli("train", data, "--out", run)
    assert (status, output.splitlines()[-1]) == (0, f"Its report is {run / 'report.html'}")
    assert pd.read_csv(run / "findings.csv").finding.str.contains("DME-4021-1").any()
    assert "DME-4021-1" in text_of(run)
    assert "This report holds file names" in text_of(run)

    # What is left is what a coordinator has.
    for path in run.glob("*.csv"):
        path.unlink()
    write_report(run)
    assert "copies with different labels" in text_of(run)
    assert not re.search(f"DME-4021|This report holds|{tmp_path.name}", text_of(run))


def test_evaluate_reports_on_a_single_class(cli, fundus_run, fundus_sites, tmp_path):
    assert cli("evaluate", fundus_run, fundus_sites[2], "--out", tmp_path / "e")[0] == 0
    assert "10 synthetic test images" in opening_of(tmp_path / "e")
    assert "AUC undefined" in text_of(tmp_path / "e")
    assert "could not be drawn" not in text_of(tmp_path / "e")


@pytest.mark.parametrize("strategy", ["fedavg", "oneshot"])
def test_a_run_without_held_out_images_claims_nothing(oct_sites, tmp_path, strategy):
    run = federate(tmp_path, oct_sites, strategy=strategy, test_fraction=0, val_fraction=0)
    write_report(run)
    assert opening_of(run).startswith("This model has not been tested")
    assert "could not be drawn" not in text_of(run)


def test_an_imported_model_is_reported_as_untested(cli, tmp_path):
    weights, run = tmp_path / "mine.pth", tmp_path / "run"
    torch.save(timm.create_model("resnet18", num_classes=2).state_dict(), weights)
    assert cli("import", weights, "--model", "resnet18", "--task", "dr", "--out", run)[0] == 0
    assert opening_of(run).startswith("This model has not been tested")
    assert "being referable is 0.5 or more. That threshold was set in advance" in text_of(run)


def test_a_failure_to_draw_loses_nothing(cli, oct_sites, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(drawing, "svg_of", lambda _: 1 / 0)
    assert cli("train", *oct_sites, "--out", tmp_path / "a")[0] == 0
    assert "This plot could not be drawn" in text_of(tmp_path / "a")
    assert "The plot 'confusion' could not be made" in caplog.text

    monkeypatch.setattr("fedretina.report.rendering.save_page", lambda *_: 1 / 0)
    status, output, _ = cli("train", *oct_sites, "--out", tmp_path / "b")
    assert (status, output.splitlines()[-1]) == (0, f"The result is in {tmp_path / 'b'}")
    assert metrics(tmp_path / "b")["test"] == metrics(tmp_path / "a")["test"]


def test_only_drawing_imports_matplotlib_and_the_page_repeats(federated, tmp_path):
    folder = shutil.copytree(federated, tmp_path / federated.name)
    (folder / "report.html").unlink()
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nlines.linewidth: 9\n")
    script = """
import pathlib, sys
import fedretina_cli.main, fedretina_client.app, fedretina_simulation.local_runs
from fedretina.report import write_report
assert not {"matplotlib", "jinja2"} & set(sys.modules)
write_report(pathlib.Path(sys.argv[1]))
assert not {"matplotlib.pyplot", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, folder], cwd=tmp_path, check=True)
    assert source_of(folder) == source_of(federated)


def test_convergence_is_the_mean_over_the_seeds(heterogeneity_study):
    runs = sorted(heterogeneity_study.glob("runs/*fedavg-shards2*"))
    seeds = [[record["validation"]["accuracy"] for record in read_rounds(run)] for run in runs]
    got = table(heterogeneity_study, "convergence").query("Partition == 'shards:2'")
    assert np.shape(seeds) == (2, 3)
    assert list(got["Validation accuracy"]) == pytest.approx(np.mean(seeds, axis=0))
    mean = np.mean([metrics(run)["test"]["accuracy"] for run in runs])
    assert (
        f"{mean:.1%} with shards:2; the paper reports 98.9% with iid and 87.2% with shards:2"
        in text_of(heterogeneity_study)
    )


@pytest.mark.parametrize(("study", "links"), [("heterogeneity_study", 6), ("robustness_study", 2)])
def test_a_study_gives_its_differences_and_links_its_runs(request, study, links):
    folder = request.getfixturevalue(study)
    differences = json.loads((folder / "study.json").read_text())["differences"]
    assert all(line in text_of(folder) for line in differences)
    targets = re.findall(r'<a href="([^#].*?)"', source_of(folder))
    assert [(folder / target).is_file() for target in targets] == [True] * links


def test_one_severity_is_plotted_with_a_row_per_shift(robustness_study):
    (plot,) = robustness_study.glob("runs/*/robustness/plots/shifts.svg")
    assert {"uneven light", "Change in sensitivity, points", "Change in AUC"} <= words_in(plot)


def test_the_robustness_study_plots_published_ranges(robustness_study, copy_of):
    clean, folder = pd.read_csv(robustness_study / "results.csv").iloc[0], copy_of(robustness_study)
    store(*folder.glob("runs/*/robustness"), [[45, 5], [5, 45]], [0.1, 0.3])
    write_report(folder)
    assert f"the highest AUC was {clean.auc:.3f}" in opening_of(folder)
    assert "With blur, AUC fell measurably in 1 of 1 run." in text_of(folder)
    assert {"published range", "Change in AUC, blur", "resnet18"} <= words_in(
        robustness_study / "plots/figure-5.svg"
    )


@pytest.mark.parametrize(
    ("minima", "shown"),
    [
        ((5, 5, 5), "5"),
        ((5, 10, 7), "5 to 10"),
        ((5, 5, None), "at least 0; site west does not say, and the rest enforced 5"),
        ((None, None, None), "at least 0; sites east, north and west do not say"),
    ],
)
def test_the_page_gives_the_minimum_that_the_sites_enforced(federated, copy_of, minima, shown):
    folder, result = copy_of(federated), metrics(federated)
    for site, minimum in zip(result["sites"].values(), minima, strict=True):
        site["min_patients"] = minimum
    (folder / "metrics.json").write_text(json.dumps(result))
    (folder / "split.csv").unlink()
    (folder / "config.toml").write_text('scope = "head"\nstrategy = "exact"\nsplit-by = "patient"')
    write_report(folder)
    assert f"<dt>min-patients</dt><dd>{shown}</dd>" in source_of(folder)
