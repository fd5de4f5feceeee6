"""Whole runs with an operating point and groups, against the references on their predictions."""

import shutil

import numpy as np
import pandas as pd
import pytest

import references
from consortium import Consortium
from fedretina.api import load_model
from fedretina.core.errors import DataError, InputError, RunError
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure
from fedretina.protocol.requests.prepare import Inventory
from fedretina.results.documents import today
from fedretina.results.model_file import open_model
from fedretina.settings.tasks import TASKS
from local import federate, head, metrics

GRADES, OCT = (TASKS[task].classes for task in ("dr-grade", "oct"))
SPLIT = {"val_fraction": 0.25, "test_fraction": 0.4}
POINT = {"target_sensitivity": 0.9, "prevalence": 0.08}
GROUPS = {"group_by": "sex,side", "min_group": 1}


@pytest.fixture(scope="module")
def hospitals(fundus_sites, tmp_path_factory):
    """Each numbers its patients from 1."""
    folders = []
    for source in fundus_sites:
        folders.append(shutil.copytree(source, tmp_path_factory.mktemp("own") / source.name))
        table = pd.read_csv(source / "labels.csv")
        table["patient"] = table.index // 2 + 1
        table["sex"] = table["patient"].map(lambda number: "FM"[number % 2])
        table["side"] = table["image"].str.partition("_")[2]
        table.to_csv(folders[-1] / "labels.csv", index=False)
    return folders


@pytest.fixture(scope="module")
def graded(hospitals, tiny, tmp_path_factory):
    options = {"task": "dr-grade", "precision": "float32"} | tiny | SPLIT | POINT | GROUPS
    return federate(tmp_path_factory.mktemp("graded"), hospitals, **options)


def assert_as_predicted(result, table, prevalence):
    references.assert_by_image_eye_and_patient(result["test"], table, prevalence)
    members = {
        "sex=f": table["patient"].astype(int) % 2 == 0,
        "sex=m": table["patient"].astype(int) % 2 == 1,
        **{f"side={eye}": table["eye"] == eye for eye in ("left", "right")},
    }
    assert list(result["groups"]) == list(members)
    assert result["ungrouped"] == {"sex": 0, "side": 0}
    for name, group in result["groups"].items():
        assert f"{group['column']}={group['value']}" == name
        references.assert_rates(group["referral"], table[members[name]], prevalence)
        assert group["kappa"] == pytest.approx(references.kappa(table[members[name]]))


def test_a_simulation_meets_its_target_and_tells_its_origin(graded, hospitals):
    result, split = metrics(graded), pd.read_csv(graded / "split.csv", dtype=str)
    assert_as_predicted(result, references.predictions(graded, GRADES), 0.08)

    validation = split[split["split"] == "val"]
    with pytest.warns(UserWarning, match="synthetic"):
        answers = load_model(graded).predict(validation["path"], answer_all=True)
    table = references.with_referral(answers.assign(label=list(validation["label"])), GRADES)
    assert (table["called"] == (table["risk"] >= result["threshold"])).all()
    found = table["called"][table["truth"]].mean()
    assert result["validation"]["referral"]["sensitivity"] == found >= 0.9
    assert any("was met on few validation images" in warning for warning in result["warnings"])

    patients = split.drop_duplicates(["site", "patient"])
    assert result["origin"] == {
        "date": result["date"],
        "weights": "weights.safetensors",
        "datasets": ["city", "coast", "healthy"],
        "sites": "folders",
        "images": split["split"].value_counts().to_dict(),
        "patients": patients["split"].value_counts().to_dict(),
        "validation_sensitivity": found,
        "validation_specificity": 1 - table["called"][~table["truth"]].mean(),
    }
    assert result["date"] <= today()
    assert (result["flow"]["files"], result["flow"]["exclusions"]) == (len(split), [])
    assert (result["referral"]["rule"], result["referral"]["target"]) == ("target-sensitivity", 0.9)


def test_a_masked_deployment_gives_the_same_figures(graded, hospitals, tiny, tmp_path):
    data, policy = {f.name: f for f in hospitals}, {"group_columns": ["sex", "side"]}
    sites = Consortium(tmp_path / "a", data, model=tiny, tasks=["dr-grade"], **policy)
    result = metrics(sites.train(task="dr-grade", **SPLIT | POINT | GROUPS))
    assert (result["privacy"]["level"], result["origin"]["sites"]) == ("masked", "deployed")
    table = references.predictions(graded, GRADES)
    assert_as_predicted(result, table, 0.08)
    assert result["flow"] == metrics(graded)["flow"]

    with pytest.raises(RunError, match="group-columns"):
        sites.train("other", task="dr-grade", group_by="sex,camera")
    assert sites.exchanges[-1].kind == "NameGroups"

    policy |= {"role": "robustness", "tasks": ["dr-grade"]}
    testers = Consortium(tmp_path / "b", data, model=tiny, **policy)
    shifted = metrics(testers.robustness(graded, shifts=["blur"], prevalence=0.3, **GROUPS))
    assert shifted["privacy"]["level"] == "masked"
    assert_as_predicted(shifted, table, 0.3)
    assert shifted["shifts"]["blur"]["patients"]["n"] == result["test"]["patients"]["n"]


def test_an_evaluation_gives_them_too(cli, graded, hospitals, tmp_path):
    options = ["--group-by", "sex,side", "--min-group", 1, "--out", tmp_path / "out"]
    status, output, _ = cli("evaluate", graded, *hospitals, *options)
    assert status == 0
    result, trained = metrics(tmp_path / "out"), metrics(graded)
    assert_as_predicted(result, references.predictions(tmp_path / "out", GRADES), 0.08)
    assert (result["origin"], result["referral"]) == (trained["origin"], trained["referral"])
    (seen,) = result["flow"]["exclusions"]
    assert (seen["reason"], seen["n"]) == ("seen", result["left_out"])
    assert all(words in output for words in ("quadratic kappa", "patients", "prevalence of 8%"))


def test_pooled_hospitals_keep_their_patients_apart(cli, hospitals, tiny, tmp_path):
    options = {"task": "dr", "target_specificity": 0.8, "out": tmp_path / "run"} | tiny | SPLIT
    words = [word for k, v in options.items() for word in (f"--{k.replace('_', '-')}", v)]
    assert cli("train", *hospitals, *words)[0] == 0
    result, table = (
        metrics(options["out"]),
        references.predictions(options["out"], TASKS["dr"].classes),
    )
    assert result["test"]["patients"]["n"] == len(table) / 2 > table["patient"].nunique()
    references.assert_by_image_eye_and_patient(result["test"], table)
    assert result["validation"]["specificity"] >= 0.8

    config = ["--config", options["out"] / "config.toml", "--out", tmp_path / "again"]
    assert cli("train", *config, "--threshold", 0.25)[0] == 0
    assert load_model(tmp_path / "again").threshold == 0.25


def test_a_dealt_folder_has_the_groups_of_the_whole(hospitals, tiny, tmp_path):
    options = {"task": "dr", "clients": 6, "group_by": "side", "min_group": 5} | tiny | SPLIT
    result = metrics(federate(tmp_path, hospitals[:1], alone=False, **options))
    assert [group["n"] for group in result["groups"].values()] == [result["test"]["n"] / 2] * 2
    assert result["origin"]["sites"] == "dealt"


def test_local_steps_keep_the_grades_in_order(hospitals, tiny, tmp_path):
    options = {"task": "dr-grade", "strategy": "fedavg", "rounds": 2, "alone": False}
    run = federate(tmp_path, hospitals, **options | tiny)
    steps = np.diff(head(run), axis=0)
    assert np.abs(steps).max() > 0
    np.testing.assert_allclose(steps, steps[[0] * 4], atol=1e-9)
    assert open_model(run).card.format == 2


def test_scans_are_referred_by_their_predicted_class(oct_run):
    result, table = metrics(oct_run), references.predictions(oct_run, OCT)
    assert (result["threshold"], result["referral"]["rule"]) == (None, "predicted-class")
    assert result["origin"]["weights"] == "resnet18.a1_in1k"
    assert result["test"]["referral"]["missed"] == (table["truth"] & ~table["called"]).sum()
    assert result["test"]["patients"]["n"] == table["patient"].nunique()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target_sensitivity": "90"}, "such as 0.9"),
        ({"prevalence": "8%"}, "--prevalence"),
        ({"threshold": 1}, "--threshold"),
        ({"threshold": 0.5, "target_specificity": 0.9}, "Give one of them"),
        ({"threshold": 0.5, "classes": "a,b,c"}, "which of a, b, c"),
        ({"group_by": "sex, side"}, "without a space"),
        ({"target_sensitivity": 0.9, "val_fraction": 0}, "there are none"),
    ],
)
def test_what_cannot_be_done_is_refused(hospitals, tiny, tmp_path, options, words):
    with pytest.raises((InputError, DataError), match=words):
        federate(tmp_path, hospitals, task="dr", **tiny | options)


def test_an_older_site_is_told_to_upgrade_before_training(clinics):
    def as_released(replies):
        older = replies["west"].open(Inventory).replace(lowest_level=None)
        return replies | {"west": Envelope.around(older, replies["west"].run_id, "west")}

    sites = clinics()
    sites.after = as_released
    with pytest.raises(InputError, match=r"--target-sensitivity .* west must upgrade"):
        sites.train(target_sensitivity=0.9)


def test_an_older_site_is_told_to_upgrade_before_scoring(graded, hospitals, tiny, tmp_path):
    data = {"healthy": hospitals[2]}
    sites = Consortium(tmp_path, data, model=tiny, role="robustness", tasks=["dr-grade"])
    unread = Envelope.around(Failure(code="bad-request"), "0" * 32)
    sites.after = lambda replies: dict.fromkeys(replies, unread)
    with pytest.raises(InputError, match="healthy must upgrade"):
        sites.robustness(graded, shifts=["blur"])
