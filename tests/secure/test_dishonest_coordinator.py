"""Sites that have pinned the roster, and a coordinator that does not keep to it."""

import uuid

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedretina.core.errors import RunError
from fedretina.encoders.backbone import pretrained
from fedretina.protocol.agreement import Agreement, KeyOffer, Terms
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure
from fedretina.protocol.keys import new_key, public_text, signature_of
from fedretina.protocol.requests.confirm import Confirm, Confirmation
from fedretina.protocol.requests.describe import Describe
from fedretina.protocol.requests.masked import Masked, MaskedSum, checksum_of
from fedretina.protocol.requests.offer_key import OfferKey
from fedretina.protocol.requests.prepare import Prepare
from fedretina.settings.run import compose

FIRST, SECOND = Describe(), Describe(class_weights=np.ones(4))


class Session:
    """A run that has been prepared, and goes on by hand."""

    def __init__(self, sites):
        self.sites, recipe = sites, compose(sites.model).recipe()
        backbone = pretrained(**sites.model)
        self.run_id = uuid.uuid4().hex
        self.prepare = Prepare(recipe=recipe, fingerprint=backbone.spec.fingerprint, masked=True)
        assert {self.ask(name, self.prepare).holds for name in sites.sites} == {"Census"}
        self.terms = Terms(
            federation=sites.federation.fingerprint,
            run=self.run_id,
            attempt="1",
            recipe=recipe.model_dump_json(),
            roster=sites.federation.card_keys,
        )

    def ask(self, name, request):
        return self.sites.ask(name, request, self.run_id)

    def agree(self):
        offers = {
            n: self.ask(n, OfferKey(terms=self.terms)).open(KeyOffer) for n in self.sites.sites
        }
        return Agreement(terms=self.terms, offers=offers)

    def confirmed(self, masked, names=None):
        confirm = Confirm(
            agreement=masked.agreement, number=masked.number, request_hash=masked.request_hash
        )
        names = names or self.sites.sites
        signed = {name: self.ask(name, confirm).open(Confirmation).signature for name in names}
        return masked.replace(confirmations=signed)

    def refusal(self, request):
        """West's, which its audit log must name too."""
        failure = self.ask("west", request).open(Failure)
        logged = self.sites.audit("west")[-2]
        assert (failure.code, logged["event"], logged["cause"]) == (
            "refused",
            "refusal",
            failure.cause,
        )
        assert failure.cause in str(failure)
        return failure.cause


@pytest.fixture
def run(clinics):
    sites = clinics()
    sites.pin()
    return Session(sites)


def forged_offer(terms, card_key):
    public = X25519PrivateKey.generate().public_key().public_bytes_raw().hex()
    signature = signature_of(card_key, terms.offering(public))
    return KeyOffer(public_key=public, signature=signature, pinned=True)


def test_an_honest_request_is_answered_and_again_with_the_same_bytes(run):
    masked = run.confirmed(Masked.around(FIRST, run.agree(), 0))
    first, again = (run.ask("west", masked).open(MaskedSum).payload for _ in "12")
    np.testing.assert_array_equal(first, again)


def test_a_swapped_key(run):
    stale, own = run.agree(), new_key()
    run.terms = run.terms.replace(attempt="2")
    agreement = run.agree()
    for offer in (forged_offer(run.terms, own), stale.offers["east"], agreement.offers["north"]):
        swapped = agreement.replace(offers=agreement.offers | {"east": offer})
        assert run.refusal(Masked.around(FIRST, swapped, 0)) == "swapped-key"
    with_card = run.terms.replace(roster=run.terms.roster | {"east": public_text(own)})
    without_card = run.terms.replace(roster=run.terms.roster | {"east": ""})
    for terms in (with_card, without_card):
        assert run.refusal(OfferKey(terms=terms)) == "swapped-key"


def test_an_invented_site(run):
    agreement, own = run.agree(), new_key()
    larger = agreement.replace(offers=agreement.offers | {"ghost": forged_offer(run.terms, own)})
    assert run.refusal(Masked.around(FIRST, larger, 0)) == "invented-site"
    terms = run.terms.replace(roster=run.terms.roster | {"ghost": public_text(own)})
    assert run.refusal(OfferKey(terms=terms)) == "invented-site"
    assert "'ghost'" in run.sites.audit("west")[-2]["reason"]


def test_a_site_left_out(run):
    agreement = run.agree()
    fewer = agreement.replace(offers={n: agreement.offers[n] for n in ("north", "west")})
    assert run.refusal(Masked.around(FIRST, fewer, 0)) == "missing-site"
    terms = run.terms.replace(roster={n: run.terms.roster[n] for n in ("north", "west")})
    assert run.refusal(OfferKey(terms=terms)) == "missing-site"
    assert "'east'" in run.sites.audit("west")[-2]["reason"]


def test_a_request_that_differs_between_sites(run):
    agreement = run.agree()
    theirs = run.confirmed(Masked.around(FIRST, agreement, 0), ["east", "north"])
    mine = run.confirmed(Masked.around(SECOND, agreement, 0), ["west"])
    for signatures in ({}, mine.confirmations, theirs.confirmations | mine.confirmations):
        assert run.refusal(mine.replace(confirmations=signatures)) == "differing-request"


@pytest.mark.parametrize(
    "change",
    [{"run": "cd" * 16}, {"federation": ""}, {"recipe": compose({}).recipe().model_dump_json()}],
    ids=lambda change: next(iter(change)),
)
def test_terms_that_are_not_this_runs(run, change):
    assert run.refusal(OfferKey(terms=run.terms.replace(**change))) == "differing-request"


def test_a_number_used_again_with_new_content(run):
    agreement = run.agree()
    assert run.ask("west", run.confirmed(Masked.around(FIRST, agreement, 0))).holds == "MaskedSum"
    again = Masked.around(SECOND, agreement, 0)
    assert run.refusal(again) == "reused-number"
    confirm = Confirm(agreement=agreement, number=0, request_hash=again.request_hash)
    assert run.refusal(confirm) == "reused-number"


def test_an_open_run(run):
    assert run.refusal(FIRST) == "open-run"
    assert run.refusal(run.prepare.replace(masked=False)) == "open-run"


def test_even_an_unpinned_site_lets_no_masked_run_fall_to_open(clinics):
    run = Session(clinics())
    assert run.ask("west", FIRST).holds == "Moments"
    run.agree()
    assert run.refusal(FIRST) == "open-run"


def test_a_masked_request_meets_the_policy_like_any_other(clinics):
    run = Session(clinics(second_moments=False))
    failure = run.ask("west", Masked.around(SECOND, run.agree(), 0)).open(Failure)
    assert failure.rule == "second-moments"
    carrying = Masked.around(run.prepare, run.agree(), 0)
    assert run.ask("west", carrying).open(Failure).code == "bad-request"


def test_an_answer_that_would_differ_is_never_sent_under_the_same_masks(run, monkeypatch):
    masked = run.confirmed(Masked.around(FIRST, run.agree(), 0))
    assert run.ask("west", masked).holds == "MaskedSum"
    answer = Describe.answer
    monkeypatch.setattr(Describe, "answer", lambda *given: answer(*given) + answer(*given))
    assert run.refusal(masked) == "spent-key"


@pytest.mark.parametrize("kind", ["Describe", "Probe", "Finish"])
@pytest.mark.parametrize("mend_checksum", [False, True])
def test_a_changed_payload_gives_an_error_and_never_a_model(clinics, kind, mend_checksum):
    sites = clinics()

    def flip_a_bit(replies):
        if (exchange := sites.exchanges[-1]).kind != kind:
            return replies
        reply, request = replies["north"].open(MaskedSum), exchange.requests["north"].open(Masked)
        payload = reply.payload.copy()
        payload[3] ^= 1
        digest = request.agreement.asking(request.number, request.request_hash)
        checksum = checksum_of(payload, digest).hex() if mend_checksum else reply.checksum
        changed = reply.replace(payload=payload, checksum=checksum)
        return replies | {"north": Envelope.around(changed, replies["north"].run_id, "north")}

    sites.after = flip_a_bit
    with pytest.raises(RunError, match=r"Site 'north' sent a reply .* changed on its way"):
        sites.train(features="final", rounds=2)
    assert not list(sites.root.glob("run*/**/model.safetensors"))
