"""Three hospitals train, and then score finished models under the same cards."""

import copy
import re
import shutil
from contextlib import contextmanager

import pandas as pd
import pytest

from consortium import Consortium
from fedretina.core.errors import InputError, RunError
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure
from fedretina.protocol.requests.evaluate import Evaluate
from fedretina.protocol.sent_models import SentModels
from fedretina.results.model_file import open_model
from fedretina_server.deployment.runs import scoring_roster
from fedretina_simulation import api
from local import metrics
from study.references import assert_figures, sklearn_figures

PLAN = {"task": "dr", "strategy": "oneshot", "val_fraction": 0.2, "test_fraction": 0.4}
PLAN |= {"alone": False, "secure_sums": False}


def only(sites, *names):
    some = copy.copy(sites)
    some.sites = {name: sites.sites[name] for name in names}
    return some


@contextmanager
def policy_with(site, key, line):
    before = site.policy_file.read_text()
    site.policy_file.write_text(re.sub(rf"(?m)^{key} = .*", line, before))
    try:
        yield
    finally:
        site.policy_file.write_text(before)


@pytest.fixture(scope="module")
def sites(hospitals, tiny, tmp_path_factory):
    return Consortium(
        tmp_path_factory.mktemp("scored"),
        {folder.name: folder for folder in hospitals},
        model=tiny,
        tasks="dr",
        scoring="evaluate,compare,robustness",
        group_columns="camera",
    )


@pytest.fixture(scope="module")
def shared(sites):
    return sites.train("shared", **PLAN)


@pytest.fixture(scope="module")
def without_hill(sites):
    return only(sites, "city", "coast").train("without-hill", **PLAN)


def predictions(run, hospitals, out):
    api.evaluate(run, hospitals, out)
    return pd.read_csv(out / "predictions.csv").set_index("path")


@pytest.mark.parametrize("masked", [False, True])
def test_an_evaluation_is_the_local_one(sites, without_hill, hospitals, tmp_path, masked):
    options = {"group_by": "camera", "min_group": 2}
    there = metrics(sites.evaluate(without_hill, f"e{masked}", secure_sums=masked, **options))
    here = api.evaluate(without_hill, hospitals, tmp_path, **options)
    assert there["privacy"]["level"] == ("masked" if masked else "open")
    rows = pd.read_csv(tmp_path / "predictions.csv")
    assert_figures(there["test"], sklearn_figures(rows), masked=masked)
    worse_eye = rows.groupby("patient")[["label", "prediction", "p_referable"]].max()
    assert_figures(there["test"]["patients"], sklearn_figures(worse_eye), masked=masked)
    for field in ("left_out", "unfamiliar", "flow", "ungrouped", "origin", "referral"):
        assert there[field] == here[field], field
    for part in ("sites", "groups"):
        assert len(here[part]) > 1
        assert {name: each["confusion"] for name, each in there[part].items()} == {
            name: each["confusion"] for name, each in here[part].items()
        }
    # Those that trained score their test patients, and the one that was left out all of its own.
    assert there["sites"]["city"]["n"] == metrics(without_hill)["sites"]["city"]["n"] < 48
    assert there["sites"]["hill"]["n"] == 24


def test_a_comparison_is_scikit_learns_on_the_patients_that_neither_model_saw(
    sites, shared, without_hill, hospitals, tmp_path, cli
):
    first, second = (predictions(r, hospitals, tmp_path / r.name) for r in (without_hill, shared))
    assert len(first) > len(second)
    first = first.loc[second.index]
    a, b = sklearn_figures(first), sklearn_figures(second)
    right = [rows.label == rows.prediction for rows in (first, second)]

    status, output, _ = cli("compare", without_hill, shared, *hospitals, "--out", tmp_path / "here")
    assert status == 0
    assert re.search(rf"shared - without-hill\n +AUC .* {b['auc'] - a['auc']:.3f} \(", output)
    with policy_with(sites.sites["coast"], "share-figures", "share-figures = false"):
        there = metrics(sites.compare(without_hill, shared))
    assert there["privacy"]["level"] == "masked"
    assert sites.exchanges[-1].replies["city"].holds == "MaskedSum"
    for result in (metrics(tmp_path / "here"), there):
        found = result["comparison"]
        assert_figures(found["first"], a, masked=result is there)
        assert_figures(found["second"], b, masked=result is there)
        assert_figures(
            found["difference"], {k: b[k] - a[k] for k in a} | {"n": a["n"]}, masked=result is there
        )
        assert found["agreement"]["only_first"] == (right[0] & ~right[1]).sum()
        assert found["agreement"]["only_second"] == (right[1] & ~right[0]).sum()
        assert result["left_out"] == 100 - len(second)
    assert there["comparison"]["sites"]["coast"] is None

    request = [event for event in sites.audit("hill") if event["event"] == "request"][-1]
    assert (request["kind"], request["privacy"]) == ("Compare", "masked")
    assert [m["run"] for m in request["models"]] == [
        metrics(run)["run_id"] for run in (without_hill, shared)
    ]
    kept = metrics(sites.sites["hill"].results / request["run"])["comparison"]
    assert kept["difference"] == there["comparison"]["sites"]["hill"]["difference"]


def test_models_of_two_tasks_or_without_a_common_patient_are_refused(
    shared, hospitals, tiny, tmp_path
):
    api.train(hospitals[0], tmp_path / "grades", **PLAN | tiny | {"task": "dr-grade"})
    with pytest.raises(InputError, match="Give models of one task"):
        api.compare(shared, tmp_path / "grades", hospitals, tmp_path / "out")
    api.train(hospitals[0], tmp_path / "greedy", **PLAN | tiny | {"test_fraction": 0})
    with pytest.raises(InputError, match="No image is left that neither model was fitted on"):
        api.compare(shared, tmp_path / "greedy", hospitals[0], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_site_that_trained_is_stress_tested_on_its_test_patients(sites, shared):
    found = metrics(only(sites, "hill").robustness(shared, shifts="blur"))
    assert found["test"]["confusion"] == metrics(shared)["sites"]["hill"]["confusion"]


@pytest.mark.parametrize(
    ("line", "allowed"),
    [("", []), ('scoring = "Evaluate"', ["evaluate"]), ('scoring = ["compare"]', ["compare"])],
)
def test_a_training_site_answers_only_the_commands_in_its_policy(sites, shared, cli, line, allowed):
    hill = only(sites, "hill")
    commands = {
        "evaluate": lambda out: hill.evaluate(shared, out),
        "compare": lambda out: hill.compare(shared, shared, out),
        "robustness": lambda out: hill.robustness(shared, out),
    }
    with policy_with(sites.sites["hill"], "scoring", line):
        for name, command in commands.items():
            if name in allowed:
                assert metrics(command(f"allowed-{name}"))["exchanges"] == 1
                continue
            with pytest.raises(RunError, match=r"\(`scoring`\); it can add the command"):
                command("refused")
            assert sites.audit("hill")[-2]["rule"] == "scoring"
        shown = cli("site", "preview", "--folder", sites.sites["hill"].path)[1]
    replies = {"evaluate": "Evaluated", "compare": "Compared", "robustness": "Audited"}
    assert [name for name, reply in replies.items() if f": {reply}," in shown] == allowed
    assert "Census" in shown


def test_a_robustness_site_without_the_line_allows_what_it_did(sites, hospitals, cli, tmp_path):
    kit = sites.folder.path / "kit.toml"
    options = ["--name", "x", "--data", hospitals[0], "--role", "robustness"]
    assert cli("site", "init", kit, *options, "--folder", tmp_path / "x")[0] == 0
    site = type(sites.sites["hill"])(tmp_path / "x")
    assert site.policy().scoring == ("evaluate", "compare", "robustness")
    with policy_with(site, "scoring", ""):
        assert site.policy().scoring == ("robustness",)

    assert list(scoring_roster(sites.folder, None)) == ["city", "coast", "hill"]
    sites.folder.add_site(site.card_file)
    assert list(scoring_roster(sites.folder, None)) == ["x"]
    assert list(scoring_roster(sites.folder, "hill, x")) == ["hill", "x"]
    sites.folder.remove_site("x")


def test_the_rest_of_the_policy_holds_and_a_training_run_is_not_overwritten(sites, shared):
    model, own_id = SentModels.of(open_model(shared)), metrics(shared)["run_id"]
    request = Evaluate(
        model=model, familiarity=None, seed=1, prevalence=None, group_by=None, min_group=1
    )
    card = model.cards[0]
    misnamed = card.replace(backbone=card.backbone.replace(fingerprint="other"))
    wrong = model.replace(
        cards=(misnamed,), backbones={"other": model.backbones.copy().popitem()[1]}
    )
    for change, run_id, rule in [
        ({"group_by": "camera,level"}, "a" * 32, "group-columns"),
        ({"model": model.replace(cards=(card.replace(task="oct"),))}, "a" * 32, "tasks"),
        ({"model": wrong}, "a" * 32, "recipe"),
        ({}, own_id, "recipe"),
    ]:
        assert sites.ask("hill", request.replace(**change), run_id).open(Failure).rule == rule
    with (
        policy_with(sites.sites["hill"], "secure-sums", 'secure-sums = "masked"'),
        pytest.raises(RunError, match="only under masks"),
    ):
        only(sites, "hill").evaluate(shared, "refused")


def test_a_site_knows_its_patients_from_its_folder_or_the_result_warns(
    sites, shared, empty_cache, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    hill = only(sites, "hill")
    assert metrics(hill.evaluate(shared, "moved"))["left_out"] > 0
    kept = sites.sites["hill"].results / metrics(shared)["run_id"]
    shutil.move(kept, tmp_path / "aside")
    result = metrics(hill.evaluate(shared, "lost"))
    shutil.move(tmp_path / "aside", kept)
    assert any("'hill' took part in training, and has lost" in w for w in result["warnings"])


def test_an_older_site_is_told_to_upgrade(sites, shared):
    mixed = only(sites, "city", "hill")
    older = Envelope.around(Failure(code="bad-request"), "a" * 32)
    mixed.after = lambda replies: replies | {"hill": older}
    with pytest.raises(RunError, match="The fedretina at hill is too old for evaluate"):
        mixed.evaluate(shared, "refused")
