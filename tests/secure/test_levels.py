"""A masked run gives what an open one gives, and every run says which it is."""

import numpy as np
import pytest

from consortium import Consortium
from fedretina.core.errors import InputError, RunError
from fedretina.protocol.requests.prepare import Inventory
from fedretina.report import write_report
from fedretina.results.documents import read_rounds
from local import federate, metrics, weights

QUICK = {"features": "final", "rounds": 2, "batch_size": 16, "min_patients": 0}


def assert_same_weights(run, other, tolerance):
    got, expected = weights(run), weights(other)
    assert got.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"strategy": "exact", "rounds": 14}, 1e-7),
        ({"strategy": "oneshot"}, 1e-8),
        ({"strategy": "fedavg"}, 1e-9),
        ({"strategy": "fedprox", "optimizer": "adam"}, 1e-9),
        ({"strategy": "scaffold", "rounds": 3}, 1e-9),
        ({"strategy": "scaffold", "scope": "last-block", "rounds": 1, "local_epochs": 1}, 1e-4),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_each_strategy_gives_the_open_runs_model_and_figures(
    tmp_path, oct_sites, tiny, options, tolerance
):
    options = options | (tiny if "scope" in options else {})
    plain = federate(tmp_path, oct_sites, **QUICK | options)
    masked = federate(tmp_path, oct_sites, **QUICK | options, secure_sums=True)
    assert_same_weights(masked, plain, tolerance)
    got, expected = metrics(masked), metrics(plain)
    assert (got["privacy"]["level"], expected["privacy"]["level"]) == ("masked", "open")
    assert got["exchanges"] == expected["exchanges"]
    assert got["warnings"] == expected["warnings"]
    assert got["chosen"] == pytest.approx(expected["chosen"], rel=1e-4)
    assert got["test"]["confusion"] == expected["test"]["confusion"]
    assert got["test"]["auc"] == pytest.approx(expected["test"]["auc"], abs=5e-4)
    assert got["alone"]["accuracy_gain"] == expected["alone"]["accuracy_gain"]
    for name, site in expected["sites"].items():
        assert (got["sites"][name]["images"], got["sites"][name]["n"]) == (
            site["images"],
            site["n"],
        )
    for record in read_rounds(masked):
        assert record["sites"] == ["east", "north", "west"]
        assert not any(record.get("site_losses", {}).values())


def test_a_deployment_is_masked_unasked_and_says_so_everywhere(clinics):
    sites = clinics()
    run = sites.train(**QUICK)
    assert metrics(run)["privacy"] == {"level": "masked", "reason": None, "pinned": []}
    assert any(line.startswith("Privacy level: masked.") for line in sites.said)
    write_report(run)
    assert "masked. The coordinator sees" in (run / "report.html").read_text()
    asked = [entry for entry in sites.audit("west") if entry["event"] == "request"]
    assert {entry["privacy"] for entry in asked} == {"masked"}
    kinds = ["Prepare", "OfferKey", "Describe", "Probe", "Probe", "Validate", "Finish"]
    assert [entry["kind"] for entry in asked] == kinds


@pytest.mark.parametrize(("pinning", "level"), [(["north"], "masked"), ([], "pinned")])
def test_the_level_is_pinned_where_every_site_has_pinned(clinics, pinning, level):
    sites = clinics()
    sites.pin(*pinning)
    privacy = metrics(sites.train(**QUICK))["privacy"]
    assert (privacy["level"], privacy["pinned"]) == (level, pinning or list(sites.sites))
    for name, own in (("north", "pinned"), ("west", level)):
        assert {e["privacy"] for e in sites.audit(name) if e["event"] == "request"} == {own}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"secure_sums": False}, "--no-secure-sums was given"),
        ({"quorum": 2}, "--quorum"),
        ({"fraction": 0.7, "strategy": "fedavg"}, "--fraction"),
        ({}, "masks need 3 sites"),
    ],
)
def test_an_open_run_says_why_and_secure_sums_then_refuses_to_start(clinics, options, reason):
    sites = clinics()
    if not options:
        del sites.sites["west"]
    privacy = metrics(sites.train(**QUICK | options))["privacy"]
    assert privacy["level"] == "open"
    assert reason in privacy["reason"]
    assert any(line.startswith(f"Privacy level: open, because {reason}") for line in sites.said)
    assert {e["privacy"] for e in sites.audit("east") if e["event"] == "request"} == {"open"}
    if "secure_sums" not in options:
        before = len(sites.exchanges)
        with pytest.raises(InputError, match=f"--secure-sums cannot hold, because {reason}"):
            sites.train("other", **QUICK | options, secure_sums=True)
        assert len(sites.exchanges) == before


def test_a_strategy_of_ones_own_is_open(tmp_path, oct_sites, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from fedretina_server.strategies.fedavg import FedAvg\nclass Mine(FedAvg): pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="not a built-in one"):
        federate(tmp_path, oct_sites, strategy="mine:Mine", secure_sums=True)


@pytest.mark.parametrize("policy", [{"secure_sums": "masked"}, {"share_figures": False}])
def test_a_policy_that_needs_masks_refuses_an_open_run_before_it_gives_a_count(clinics, policy):
    sites = clinics({"north": policy})
    with pytest.raises(RunError, match="Site 'north' failed with error open-run"):
        sites.train(**QUICK, secure_sums=False)
    assert [exchange.replies["north"].holds for exchange in sites.exchanges] == ["Failure"]
    assert metrics(sites.train(**QUICK))["privacy"]["level"] == "masked"


def test_a_policy_that_needs_a_pinned_roster_answers_nothing_without_one(clinics):
    sites = clinics({"north": {"secure_sums": "pinned"}})
    with pytest.raises(RunError, match="Site 'north' failed with error bad-settings"):
        sites.train(**QUICK)
    assert "fedretina site trust" in sites.sites["north"].log.read_text()
    sites.pin("north")
    assert metrics(sites.train(**QUICK))["privacy"]["pinned"] == ["north"]


@pytest.mark.parametrize("withholding", [["west"], ["east", "north", "west"]])
def test_withheld_figures_are_null_and_change_no_model(clinics, tmp_path, oct_sites, withholding):
    sites = clinics({name: {"share_figures": False} for name in withholding}, model=None)
    options = QUICK | {"strategy": "scaffold", "precision": "float32"}
    run, plain = sites.train(**options), federate(tmp_path, oct_sites, **options)
    assert_same_weights(run, plain, 1e-9)
    got = metrics(run)
    assert [name for name, site in got["sites"].items() if site is None] == withholding
    assert got["test"]["confusion"] == metrics(plain)["test"]["confusion"]
    alone = any("alone withholds" in warning for warning in got["warnings"])
    assert alone == (len(withholding) == 1)
    inventory = sites.exchanges[0].replies["west"].open(Inventory)
    assert not np.any([inventory.train, inventory.val, inventory.test])
    write_report(run)
    assert "withheld by the site" in (run / "report.html").read_text()
    assert (sites.sites["west"].results / got["run_id"] / "metrics.json").exists()


def test_a_masked_robustness_test_gives_the_open_ones_figures(tmp_path, fundus_sites, fundus_run):
    data = {folder.name: folder for folder in fundus_sites}
    sites = Consortium(tmp_path, data, role="robustness", tasks="dr", group_columns="camera")
    options = {"group_by": "camera", "min_group": 2, "shifts": "blur"}
    plain = metrics(sites.robustness(fundus_run, "open", **options, secure_sums=False))
    sites.pin()
    masked = metrics(sites.robustness(fundus_run, "masked", **options))
    assert masked["privacy"]["level"] == "pinned"
    assert masked["warnings"] == plain["warnings"]
    assert masked["groups"].keys() == plain["groups"].keys() != set()
    for path in (["shifts"], *(["groups", name, "shifts"] for name in plain["groups"])):
        got, expected = masked, plain
        for key in path:
            got, expected = got[key], expected[key]
        for shift, figures in expected.items():
            assert got[shift]["confusion"] == figures["confusion"]
            assert got[shift]["auc"] == pytest.approx(figures["auc"], abs=5e-4)
            assert got[shift].get("ungradable") == figures.get("ungradable")
    assert masked["sites"]["coast"]["confusion"] == plain["sites"]["coast"]["confusion"]
