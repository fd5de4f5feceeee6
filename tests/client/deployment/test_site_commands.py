import shutil
import tomllib
from collections import namedtuple
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedretina.settings.files import by_field
from fedretina.settings.policy import Policy
from fedretina_client.deployment.folder import SiteFolder, commented_toml


@pytest.fixture
def init(cli, coordinator, oct_sites, resnet18, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = ["site", "init", "federation/kit.toml", "--name", "west", "--data", oct_sites[2]]
    return lambda *options: cli(*usual, *options)


def findings(cli):
    status, output, _ = cli("site", "check")
    assert status == 1
    return {line.split()[1]: line for line in output.splitlines() if line.startswith("FAILED")}


def test_init_writes_the_options_into_the_policy(init):
    status, output, _ = init(
        "--until",
        "2031-02-01",
        "--no-second-moments",
        "--proxy",
        "gate:3128",
        "--label-map",
        "AMD=CNV",
    )
    site = SiteFolder.open(Path("site"))
    policy = site.policy()
    assert (status, policy.until, policy.second_moments) == (0, date(2031, 2, 1), False)
    assert (policy.proxy, policy.label_map) == ("http://gate:3128", {"AMD": "CNV"})
    assert site.card().fingerprint in output
    assert site.kit().fingerprint in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--name", "../west"], "--name cannot be"),
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--until", "01/02/2031"], "YEAR-MONTH-DAY"),
        (["--proxy", "socks5://gate:1080"], "http://HOST:PORT"),
        (["--proxy", "gate"], "http://HOST:PORT"),
        (["--strategies", "fedprox,best"], "choose one of exact"),
        (["--classes", "CNV"], "two or more"),
        (["--models", "resnet18,resnet50", "--weights", "federation/kit.toml"], "a folder"),
    ],
)
def test_a_bad_option_sets_nothing_up(init, options, message):
    status, _, errors = init(*options)
    assert (status, message in errors) == (2, True), errors
    assert not Path("site").exists()


@given(st.dictionaries(st.text(), st.text(), max_size=3), st.text(min_size=1))
def test_any_text_survives_the_policy_file(label_map, column):
    policy = Policy(name="west", data="/images", label_map=label_map, image_column=column)
    values = by_field(tomllib.loads(commented_toml(policy)), "site.toml")
    assert values.pop("format") == 1
    assert Policy(**values) == policy


def test_a_policy_saved_on_windows_reads_the_same(init):
    init("--until", "2031-02-01")
    site = SiteFolder.open(Path("site"))
    policy, text = site.policy(), site.policy_file.read_text().replace('"2031-02-01"', "2031-02-01")
    site.policy_file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert site.policy() == policy


def test_a_misspelt_setting_is_not_passed_over(init, cli):
    init()
    with Path("site/site.toml").open("a") as policy:
        policy.write("second-moment = false\n")
    status, _, errors = cli("site", "check")
    assert status == 2
    assert "second-moment is not a setting" in errors


def test_check_names_every_problem_at_once_with_its_remedy(init, cli, monkeypatch):
    init("--until", "2020-01-01", "--min-patients", 50, "--weights", "missing.safetensors")
    kit = Path("site/kit.toml")
    kit.write_text(kit.read_text().replace("protocol = 1", "protocol = 0"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**6))
    failed = findings(cli)
    remedies = {
        "policy": "Change `until`",
        "data": "lower `min-patients`",
        "weights": "missing.safetensors",
        "disk": "Make room",
        "version": "Install the same version",
        "connection": "allow outgoing TCP",
    }
    assert failed.keys() == remedies.keys()
    for subject, remedy in remedies.items():
        assert remedy in failed[subject]


def test_check_finds_an_exposed_key_and_a_changed_name(init, cli):
    init()
    Path("site/site.key").chmod(0o644)
    policy = Path("site/site.toml")
    policy.write_text(policy.read_text().replace('name = "west"', 'name = "east"'))
    failed = findings(cli)
    assert "chmod 600" in failed["key"]
    assert "knows this site as 'west'" in failed["policy"]


def test_a_site_without_internet_takes_its_weights_from_a_folder(init, cli, resnet18):
    assert cli("fetch", "weights", "resnet18", "--out", "weights/resnet18.safetensors")[0] == 0
    init("--weights", "weights")
    assert f"resnet18 {resnet18.spec.fingerprint[:16]}" in cli("site", "check")[1]


def test_preview_shows_the_real_counts_and_follows_the_policy(init, cli):
    init("--strategies", "exact", "--no-second-moments")
    status, output, _ = cli("site", "preview")
    assert status == 0
    rows = {line.split()[0]: line for line in output.splitlines() if line.startswith("  ")}
    counts = [
        [int(n.rstrip(",")) for n in rows[split].split()[1:5]] for split in ("train", "val", "test")
    ]
    assert [sum(column) for column in zip(*counts, strict=True)] == [18, 0, 0, 20]
    assert "gradients.weight" in rows
    assert not [field for field in rows if field.startswith(("scatter", "trained"))]
    assert not Path("site/audit.jsonl").exists()
    assert not Path("site/results").exists()


def test_preview_of_a_robustness_site_names_the_groups_that_would_leave(init, cli, tmp_path):
    from fedretina.synthetic.fundus_folder import write_fundus_folder

    write_fundus_folder(tmp_path / "fundus", 12, seed=1)
    header, *rows = (tmp_path / "fundus/labels.csv").read_text().splitlines()
    wards = ["Outpatients"] * 12 + ["Rare"] * 8 + ["Rarer"] * 4
    table = [f"{header},ward", *map(",".join, zip(rows, wards, strict=True))]
    (tmp_path / "fundus/labels.csv").write_text("\n".join(table))
    init("--data", "fundus", "--role", "robustness", "--tasks", "dr", "--group-columns", "ward")
    output = cli("site", "preview")[1]
    assert "groups.outpatients" in output
    assert "rare" not in output.lower()
    assert "12 images are in groups by 'ward' that are not reported" in output
