"""`federation roster`, `site trust`, and what a site is told of its privacy."""

import pytest

from fedretina.protocol.enrolment import Roster, read_document, write_document


@pytest.fixture
def sites(clinics, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return clinics({"east": {"share_figures": False}})


def fingerprint_in(output):
    return next(line for line in output.splitlines() if line.startswith("The roster's fingerprint"))


def test_a_site_pins_the_roster_that_the_coordinator_wrote(sites, cli):
    status, written, _ = cli("federation", "roster")
    assert status == 0
    status, pinned, _ = cli("site", "trust", "federation/roster.toml", "--folder", "west")
    assert status == 0
    assert fingerprint_in(pinned) == fingerprint_in(written)
    assert all(site.card().fingerprint in pinned for site in sites.sites.values())
    said = cli("site", "check", "--folder", "west")[1]
    assert "Pinned runs only: masked, and of exactly east, north, west." in said

    sites.folder.remove_site("north")
    assert fingerprint_in(cli("federation", "roster")[1]) != fingerprint_in(written)


def test_a_roster_replaces_no_other_file(sites, cli, tmp_path):
    kit = (tmp_path / "federation/kit.toml").read_bytes()
    status, _, errors = cli("federation", "roster", "--out", "federation/kit.toml")
    assert (status, "is no roster" in errors) == (2, True)
    assert (tmp_path / "federation/kit.toml").read_bytes() == kit


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda r: r.replace(federation="other"), "another federation"),
        (lambda r: r.replace(cards=r.cards[:2]), "does not list 'west'"),
        (lambda r: r.replace(cards=r.cards[1:]), "would refuse every run"),
        (lambda r: r.replace(cards=(*r.cards, r.cards[0].replace(name="x"))), "same name or key"),
        (lambda r: r.cards[0], "is not a roster"),
    ],
)
def test_a_roster_that_cannot_serve_leaves_the_pinned_one(sites, cli, tmp_path, change, message):
    sites.pin()
    roster = read_document(Roster, tmp_path / "roster.toml")
    write_document(tmp_path / "changed.toml", change(roster))
    status, _, errors = cli("site", "trust", "changed.toml", "--folder", "west")
    assert (status, message in errors) == (2, True), errors
    assert sites.sites["west"].roster() == roster


@pytest.mark.parametrize(("name", "shares"), [("west", True), ("east", False)])
def test_the_preview_says_what_is_learnt_and_what_is_not(sites, cli, name, shares):
    status, output, _ = cli("site", "preview", "--folder", name)
    assert status == 0
    learnt, hidden = output.split("== ")[0].split("will learn:")[1].split("It will not learn:")
    assert ("own figures" in learnt, "own figures" in hidden) == (shares, not shares)
    assert "gradients" in hidden
    assert ("Masked runs only" in output) == (not shares)
    parts = output.split("\n\n")
    marked = {
        reply: any(f": {reply}, about" in part and "only the sum" in part for part in parts)
        for reply in ("Census", "KeyOffer", "Moments", "Tested")
    }
    assert marked == {"Census": False, "KeyOffer": False, "Moments": True, "Tested": True}
