"""A masked run is cut at each of its exchanges in turn."""

import hashlib
import itertools
from collections import defaultdict

import numpy as np
import pytest

from fedretina.core.errors import InputError, RunError
from fedretina.privacy import masks
from fedretina.protocol.attempt_key import AttemptKey
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure, UnsafeSumError
from fedretina.protocol.requests import masked
from fedretina.protocol.requests.prepare import Inventory
from fedretina_server.transport import Undelivered
from local import head, metrics

QUICK = {"features": "final", "alone": False, "rounds": 2, "local_epochs": 1}


class KilledError(Exception):
    pass


@pytest.fixture
def covered(monkeypatch):
    """For each site and stream, the hashes of all that the stream has covered."""
    seen = defaultdict(set)

    def watched(vector, name, key, public, digest):
        content = hashlib.sha256(vector.memory).digest()
        for other in public.keys() - {name}:
            seen[name, masks.stream_key(key, public[other], digest)].add(content)
        masks.mask(vector, name, key, public, digest)

    monkeypatch.setattr(masked, "mask", watched)
    return seen


def once_at(number, fault):
    numbers = itertools.count()
    return lambda envelopes: fault(envelopes) if next(numbers) == number else envelopes


def kill(_):
    raise KilledError


def west_is_gone(replies):
    return replies | {"west": Undelivered("went offline")}


def west_never_hears(requests):
    return {name: request for name, request in requests.items() if name != "west"}


@pytest.mark.parametrize(
    ("strategy", "pinned", "cut"),
    [
        ("exact", False, "coordinator"),
        ("exact", False, "site before answering"),
        ("scaffold", True, "coordinator"),
        ("scaffold", True, "site after answering"),
    ],
)
def test_resuming_after_a_cut_at_any_exchange_gives_the_unbroken_model(
    clinics, covered, strategy, pinned, cut
):
    sites, options = clinics(), QUICK | {"strategy": strategy}
    if pinned:
        sites.pin()
    unbroken, steps = sites.train("unbroken", **options), len(sites.exchanges)
    assert {"Prepare", "OfferKey", "Finish"} < {exchange.kind for exchange in sites.exchanges}
    for step in range(steps):
        sites.after = once_at(step, kill if cut == "coordinator" else west_is_gone)
        if cut == "site before answering":
            sites.before = once_at(step, west_never_hears)
        with pytest.raises((KilledError, RunError)) as stopped:
            sites.train(f"cut {step}", **options)
        if cut != "coordinator":
            assert "Site 'west' went offline" in str(stopped.value)
            assert ("paused. When west can answer again" in str(stopped.value)) == (step > 0)
        run = sites.train(f"cut {step}", **options)
        np.testing.assert_array_equal(head(run), head(unbroken))
        assert metrics(run)["test"] == metrics(unbroken)["test"]
        assert metrics(run)["privacy"] == metrics(unbroken)["privacy"]
        sites.exchanges.clear()
    assert len(covered) > 6 * steps
    assert {len(contents) for contents in covered.values()} == {1}


@pytest.mark.parametrize("kind", ["OfferKey", "Step", "Finish"])
def test_a_request_that_comes_twice_does_not_stop_the_run(clinics, covered, kind):
    sites, options = clinics(), QUICK | {"strategy": "scaffold"}
    unbroken, repeated = sites.train("unbroken", **options), []

    def repeat(replies):
        if (last := sites.exchanges[-1]).kind != kind or repeated:
            return replies
        repeated.append(last)
        second = sites.exchange("train", {"west": last.requests["west"]}, 1)
        # The key that a site offers last is the one that it keeps.
        return replies if kind == "OfferKey" else replies | second

    sites.after = repeat
    run = sites.train(**options)
    assert repeated
    np.testing.assert_array_equal(head(run), head(unbroken))
    assert metrics(run)["exchanges"] == metrics(unbroken)["exchanges"]
    assert {len(contents) for contents in covered.values()} == {1}


@pytest.mark.parametrize("lower", [{"secure_sums": False}, {"quorum": 2}])
def test_a_paused_run_does_not_resume_at_a_lower_level(clinics, lower):
    sites = clinics()
    sites.after = once_at(1, west_is_gone)
    with pytest.raises(RunError, match="paused"):
        sites.train(**QUICK)
    asked = len(sites.exchanges)
    with pytest.raises(InputError, match="began masked, and cannot go on open"):
        sites.train(**QUICK | lower)
    assert len(sites.exchanges) == asked


def as_the_first_release(replies):
    envelope = replies["west"]
    if envelope.holds == "Census":
        reply = envelope.open(Inventory).replace(lowest_level=None)
    elif envelope.holds == "Surveyed":
        reply = Failure(code="bad-request")
    else:
        return replies
    return replies | {"west": Envelope.around(reply, envelope.run_id, "west")}


def test_a_site_that_cannot_mask_makes_a_run_open_unless_somebody_insists(clinics):
    sites = clinics()
    sites.after = as_the_first_release
    reason = "the fedretina at west is too old to mask"
    assert metrics(sites.train(**QUICK))["privacy"]["reason"] == reason
    with pytest.raises(InputError, match=f"--secure-sums cannot hold, because {reason}"):
        sites.train("asked", **QUICK, secure_sums=True)
    sites.pin("east")
    with pytest.raises(InputError, match=f"refused by east, and {reason}"):
        sites.train("pinned", **QUICK)


def test_a_site_that_cannot_mask_makes_a_robustness_test_open(clinics, oct_run):
    sites = clinics(model=None, role="robustness")
    sites.after = as_the_first_release
    result = metrics(sites.robustness(oct_run, shifts="speckle"))
    assert "west is too old to mask" in result["privacy"]["reason"]
    assert list(result["sites"]) == list(sites.sites)


def test_training_that_diverges_under_masks_says_so(clinics):
    with pytest.raises(RunError, match="Training diverged"):
        clinics().train(**QUICK, strategy="fedavg", lr=1e30)


@pytest.mark.parametrize("kept", [0, 31, 32 + 17, 32])
def test_a_key_whose_record_was_cut_short_is_never_used_again(tmp_path, kept):
    key = AttemptKey.new(tmp_path / "attempt.key")
    key.record_request(0, bytes(32))
    key.record_answer(0, bytes(32))
    assert not key.path.stat().st_mode & 0o077
    key.path.write_bytes(key.path.read_bytes()[:kept])
    with pytest.raises(UnsafeSumError) as refused:
        AttemptKey.open(key.path).record_request(1, bytes(32))
    assert refused.value.cause == "spent-key"
