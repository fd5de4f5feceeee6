"""A page says what was compared and what was used, and nothing of the machine."""

import json
import re
import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest

from fedretina.report import write_report
from fedretina.report.estimates import Estimate
from fedretina.report.words import without_paths
from fedretina_cli.results import show_result
from local import metrics
from report_pages import facts, shown, source_of, store, table, text_of


def rewritten(folder, result):
    (folder / "metrics.json").write_text(json.dumps(result))
    write_report(folder)
    return text_of(folder)


def test_simulated_sites_are_called_so_and_real_ones_are_not(dealt, federated, copy_of):
    assert "A model trained across 4 simulated sites" in text_of(dealt)
    assert "one data set was dealt among them with uneven classes (shards:1)" in text_of(dealt)
    assert "The 3 sites are simulated: one machine played them all" in text_of(federated)

    # A coordinator's settings name no data.
    folder = copy_of(federated)
    settings = tomllib.loads((folder / "config.toml").read_text())
    kept = (f"{key} = {json.dumps(settings[key])}" for key in ("scope", "strategy", "split-by"))
    (folder / "config.toml").write_text("\n".join(kept))
    (folder / "split.csv").unlink()
    write_report(folder)
    assert "simulated" not in text_of(folder)


def test_sites_tested_on_another_mix_get_no_verdict_but_a_like_comparison(dealt, copy_of):
    folder, result = copy_of(dealt), metrics(dealt)
    classes, some = result["classes"], result["sites"]["site-1"]

    def site(trained, shared, alone):
        images = some["images"] | {"train": dict(zip(classes, trained, strict=True))}
        own = result["alone"] | {"confusion": np.array(alone).tolist()}
        return some | {"images": images, "confusion": np.array(shared).tolist(), "alone": own}

    shared = [[8, 2, 0, 0], [5, 5, 0, 0], [0, 0, 10, 0], [0, 0, 0, 10]]
    result["sites"] = {
        "one": site([20, 0, 0, 0], shared, [[10, 0, 0, 0]] * 4),
        "two": site([30, 10, 0, 0], shared, [[9, 1, 0, 0], *[[7, 3, 0, 0]] * 3]),
    }
    result["alone"]["intervals"]["accuracy_gain"] = [0.3, 0.6]
    text = rewritten(folder, result)
    assert "Joining was worth it" not in text
    assert "which is not the mix that they learnt from" in text
    assert table(folder, "joining")["Worth it?"].iloc[-1] == "not like for like"
    # At the second site, 0.75 × 80% + 0.25 × 50%, and 0.75 × 90% + 0.25 × 30%.
    assert shown(folder, "joining-own-mix") == {
        "one": ["10", "80.0%", "100.0%", "−20.0"],
        "two": ["20", "72.5%", "75.0%", "−2.5"],
        "All sites": ["30", "75.0%", "83.3%", "−8.3"],
    }
    assert "they were right for 83.3%, and the shared model for 75.0%" in text


@pytest.mark.parametrize("released", [False, True])
def test_the_card_says_what_the_model_was_made_of(fundus_run, copy_of, released):
    folder, result = copy_of(fundus_run), metrics(fundus_run)
    later = ("origin", "referral", "flow", "date") if released else ()
    rewritten(folder, {key: value for key, value in result.items() if key not in later})
    card, split = facts(folder), pd.read_csv(folder / "split.csv").groupby("split").patient
    for name, title in {"train": "Training", "val": "Validation", "test": "Test"}.items():
        assert card[title] == f"{split.size()[name]} images of {split.nunique()[name]} patients"
    assert card["Data sets"] == "city"
    assert "ICDR grade 2 and above" in card["Referable means"]
    assert "chosen on validation patients, for the highest sum" in card["Threshold"]
    assert card["Pretrained weights"] == ("resnet18" if released else "resnet18.a1_in1k")
    assert card["Date of training"] == ("not recorded" if released else result["date"])
    assert (card["test-fraction"], card["val-fraction"], card["strategy"]) == (
        "0.2",
        "0.2",
        "exact",
    )
    idle = {"lr", "mu", "clients", "partition", "join-timeout", "device", "harden", "label-map"}
    assert not idle & card.keys()


def test_a_leak_is_told_with_its_fate_and_without_the_machine(cli, oct_sites, tmp_path):
    data, run, scored = tmp_path / "my scans", tmp_path / "run", tmp_path / "scored"
    shutil.copytree(oct_sites[2], data / "train")
    shutil.copytree(oct_sites[0] / "CNV", data / "test/CNV")
    shutil.copy(next(data.glob("train/CNV/*")), data / "test/CNV/CNV-4021-1.jpeg")
    assert cli("train", data, "--strategy", "oneshot", "--val-fraction", 0.5, "--out", run)[0] == 0
    assert cli("evaluate", run, data, "--out", scored)[0] == 0

    rows = pd.read_csv(run / "split.csv")
    (held,) = rows[rows.sha256.duplicated(keep=False) & (rows.split != "test")].split
    name = {"train": "training", "val": "validation"}[held]
    assert f"among the {name} images. A training run counts such images" in text_of(run)
    assert "1 such test image was left out of the figures" in text_of(scored)
    for folder in (run, scored):
        assert "…/CNV/CNV-4021-1.jpeg (test)" in text_of(folder)
        assert str(tmp_path) in (folder / "findings.csv").read_text()
        assert tmp_path.name not in source_of(folder)
    # The data has a test folder, so this setting drew nobody.
    assert {"test-fraction", "val-fraction"} & facts(run).keys() == {"val-fraction"}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("Copies: /a/b/c.png, /d e/1. Set/f g.png", "Copies: …/b/c.png, …/1. Set/f g.png"),
        ("in train (/home/x/DME/a.png) and ('~/x/y/b')", "in train (…/DME/a.png) and ('…/y/b')"),
        ("../../home/x/y/a.png: it is empty", "…/y/a.png: it is empty"),
        ("JPEG/PNG, 1 / 2, DME/a.png", "JPEG/PNG, 1 / 2, DME/a.png"),
    ],
)
def test_a_path_keeps_only_its_last_folder(text, told):
    assert without_paths(text) == told


def test_confusion_counts_are_text(federated):
    rows = pd.read_csv(federated / "predictions.csv")
    assert shown(federated, "confusion") == {
        label: [str(sum((rows.label == label) & (rows.prediction == c))) for c in classes]
        for classes in [metrics(federated)["classes"]]
        for label in classes
    }


def test_robustness_gives_missed_cases_false_alarms_and_signed_changes(audited, copy_of):
    folder = copy_of(audited)
    store(folder, [[33, 6], [9, 55]], [-0.2, -0.05])
    result = metrics(folder)
    for blur in (result["shifts"]["blur"], result["severities"]["blur"]["3"]):
        blur |= {"confusion": [[19, 20], [1, 63]], "sensitivity_drop": -0.125, "auc_drop": 0.02}
    text = rewritten(folder, result)
    assert "Missed cases fell from 9 to 1, and false alarms rose from 6 to 20." in text
    assert shown(folder, "errors")["blur, severity 3"] == ["1 (−8)", "20 (+14)"]
    sensitivity, _, auc, _ = shown(folder, "changes")["blur, severity 3"]
    assert (sensitivity, auc[:6]) == ("+12.5 +5.0 to +20.0", "−0.020")
    assert "drop" not in text.casefold()
    saved = {n: table(folder, n).set_index(["Fault", "Severity"]) for n in ("errors", "drops")}
    assert list(saved["errors"].loc["blur", 3]) == [1, 20, -8, 14, 1]
    assert saved["drops"].loc["blur", 3]["Sensitivity drop, points"] == -0.125


def test_the_terminal_is_as_careful_as_the_page(dealt, federated, audited, capsys):
    printed = []
    for folder in (dealt, federated, audited):
        show_result(folder)
        printed.append(" ".join(re.sub("[│|]", " ", capsys.readouterr().out).split()))
    assert ["not like for like" in text for text in printed] == [True, False, False]
    blur = metrics(audited)["shifts"]["blur"]
    (_, alarms), (missed, _) = blur["confusion"]
    assert f"blur {missed} {alarms} " in printed[2].partition("missed cases false alarms")[2]
    assert "drop" not in printed[2]


@pytest.mark.parametrize(
    ("value", "text"), [(0.0001, "0.0"), (-0.0001, "0.0"), (0.1, "+10.0"), (-0.1, "−10.0")]
)
def test_a_change_that_rounds_to_nothing_has_no_sign(value, text):
    assert Estimate(value, unit="points", signed=True).text == text
