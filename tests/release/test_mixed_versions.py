"""One federation of real processes, over TLS, is upgraded a party at a time.

`west` and `south` run today's code from the start. The coordinator follows, and then the others.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fedretina_cli
from flower import free_ports
from local import weights
from release import clinic, surface, versions
from release.clinic import assert_same_figures, read_json, read_lines

pytestmark = pytest.mark.slow
MIXED = ["old-coordinator", "new-coordinator"]
TRAINING = ["deployed-exact", "deployed-scaffold"]
# Python runs this as each of a party's processes starts. It notes where fedretina is found.
WITNESS = """
import os, sys
from importlib.machinery import PathFinder

class Witness:
    @staticmethod
    def find_spec(name, path, target=None):
        if name.startswith("fedretina") and (spec := PathFinder.find_spec(name, path)):
            with open(os.path.join(os.path.dirname(__file__), "imported"), "a") as note:
                print(spec.origin, file=note)

sys.meta_path.insert(0, Witness)
"""


class Federation(versions.Parties):
    def install(self, version, *parties):
        for party in parties:
            witness = self.root / "witnesses" / party / version
            witness.mkdir(parents=True)
            (witness / "sitecustomize.py").write_text(WITNESS)
            self.code[party] = [witness, *self.versions[version]]

    def upgrade(self, *parties):
        for party in parties:
            self.stop(party)
        self.install("new", *parties)
        self.up(*parties)

    def enrol(self):
        """The stored folders have no keys, so new ones take in the stored policies and logs."""
        shutil.rmtree(self.root / "federation")
        stored = (self.root / "sites").rename(self.root / "stored-sites")
        self.run("federation", "init", "--host", "localhost", "--port", *free_ports(1))
        for name in versions.SITES:
            self.run(*versions.site_init(name), party=name)
            self.run("federation", "add-site", f"sites/{name}/card.toml")
            tied_to_keys = shutil.ignore_patterns("kit.toml", "card.toml")
            site = self.root / "sites" / name
            shutil.copytree(stored / name, site, ignore=tied_to_keys, dirs_exist_ok=True)

    def run_all(self, stage):
        """The robustness test is of the model that this coordinator has just made."""
        for name in clinic.DEPLOYED:
            words = clinic.command(name)
            self.run(*(f"{stage}/{word}" if word in clinic.DEPLOYED else word for word in words))


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    try:
        release = versions.extract_release(tmp_path_factory.mktemp("release"))
    except (subprocess.CalledProcessError, FileNotFoundError):
        pytest.skip(f"git cannot give the release's commit {versions.COMMIT} from this checkout")
    with Federation(clinic.unpack(tmp_path_factory.mktemp("clinic")), {}) as federation:
        today = [versions.CHECKOUT / path.name for path in release]
        federation.versions = {"old": release, "new": today}
        federation.install("old", "coordinator", "east", "north")
        federation.install("new", "west", "south")
        federation.enrol()
        federation.up("coordinator", *versions.SITES)
        federation.run_all("old-coordinator")
        federation.upgrade("coordinator")
        federation.run_all("new-coordinator")
        federation.upgrade("east", "north")
        federation.logged_before = {
            name: (federation.root / "sites" / name / "audit.jsonl").read_text()
            for name in ("east", "north")
        }
        federation.run_all("unmixed")
        yield federation


def assert_same_model(run, reference, tolerance):
    """As a share of each tensor's largest value: the versions round their features differently."""
    got, expected = weights(run), weights(reference)
    assert got.keys() == expected.keys()
    for name in expected:
        largest = np.abs(expected[name]).max()
        np.testing.assert_allclose(got[name], expected[name], 0, tolerance * largest, err_msg=name)


def test_each_party_ran_the_code_that_was_meant(federation):
    assert Path(fedretina_cli.__file__).is_relative_to(versions.CHECKOUT)
    notes = list(federation.root.glob("witnesses/*/*/imported"))
    assert len(notes) == 8
    for note in notes:
        party, version = note.parts[-3:-1]
        files = [Path(line) for line in note.read_text().splitlines()]
        homes = {home for home in federation.versions[version] for f in files if home in f.parents}
        assert [file for file in files if homes.isdisjoint(file.parents)] == []
        assert ("server" if party == "coordinator" else "client") in {home.name for home in homes}


@pytest.mark.parametrize("stage", MIXED)
@pytest.mark.parametrize("name", TRAINING)
def test_mixed_versions_train_the_model_of_one_version(federation, stage, name):
    run = federation.root / stage / name
    assert_same_model(run, federation.root / "unmixed" / name, clinic.TOLERANCE)
    result, released = (read_json(r / "metrics.json") for r in (run, federation.root / name))
    assert list(result["sites"]) == ["east", "west"]
    assert result["missed_exchanges"] == {}
    assert_same_figures(result["test"], released["test"])
    for site in result["sites"]:
        assert_same_model(federation.root / "sites" / site / "results" / result["run_id"], run, 0)


@pytest.mark.parametrize("name", TRAINING)
def test_both_coordinators_make_one_model_of_the_same_sites_features(federation, name):
    assert_same_model(*(federation.root / stage / name for stage in MIXED), 1e-8)


@pytest.mark.parametrize("stage", MIXED)
def test_mixed_versions_find_the_robustness_that_one_version_does(federation, stage):
    mixed, unmixed, released = (
        read_json(federation.root / folder / "deployed-shifted/metrics.json")
        for folder in (stage, "unmixed", ".")
    )
    assert list(mixed["sites"]) == ["north", "south"]
    for shift in ("clean", "speckle"):
        assert_same_figures(mixed["shifts"][shift], unmixed["shifts"][shift])
        assert_same_figures(mixed["shifts"][shift], released["shifts"][shift])


def test_a_deployment_keeps_its_files_and_its_audit_logs_fields(federation):
    root, released = federation.root, surface.released()
    for name in clinic.DEPLOYED:
        now = surface.layout(root / "unmixed" / name)
        assert surface.lost_from_files(released["results"][name], now) == []

    federation.run(*versions.REFUSED.split(), status=1)
    for name, before in federation.logged_before.items():
        log = root / "sites" / name / "audit.jsonl"
        assert log.read_text().startswith(before)
        lines = read_lines(log)[before.count("\n") :]
        assert surface.lost_fields(released["audit logs"][name], surface.audit_fields(lines)) == []
        run_id = next(line["run"] for line in lines if "run" in line)
        kept = surface.layout(log.with_name("results") / run_id)
        assert surface.lost_from_files(released["site results"][name], kept) == []


def test_a_run_killed_under_the_release_resumes_after_everyone_has_upgraded(federation):
    name = "deployed-scaffold"
    out = federation.root / "killed" / name
    federation.run(*clinic.command(name, out), "--resume")
    assert_same_model(out, federation.root / name, clinic.TOLERANCE)
    kept = read_json(Path(f"{out}-seconds.json"))
    assert [line["seconds"] for line in read_lines(out / "rounds.jsonl")][:2] == kept


def test_a_site_on_the_release_enrols_with_a_kit_written_today(federation):
    federation.run("federation", "init", "--host", "localhost", "--folder", "second")
    federation.code["late"] = federation.versions["old"]
    federation.run(*versions.site_init("east", "second/kit.toml", "late"), party="late")
    admitted = federation.run("federation", "add-site", "late/card.toml", "--folder", "second")
    assert "east" in admitted
