"""What the sites of one attempt at a masked run agree on, and how each checks the others' word."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field, StringConstraints

from fedretina.core.errors import InputError, examples
from fedretina.core.records import Record
from fedretina.protocol.failures import UnsafeSumError
from fedretina.protocol.keys import is_signed, public_text, signature_of
from fedretina.settings.federation import FEWEST_MASKED_SITES, Level

Hex32 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


def digest_of(purpose: str, *parts: object) -> bytes:
    """The purpose keeps a signature for one thing from standing for another."""
    return hashlib.sha256(json.dumps(["fedretina", purpose, *parts]).encode()).digest()


class Terms(Record):
    # The kit's fingerprint. Empty where Flower is run by hand, or in a simulation.
    federation: str
    run: str
    attempt: str
    # As JSON, so that every version signs the same text. A robustness test has none.
    recipe: str
    # Each site's name and its card's public key, or "" where there are no cards.
    roster: dict[str, str]

    def offering(self, public_key: str) -> bytes:
        """What a site signs to offer this key."""
        about = self.federation, self.run, self.attempt, self.recipe, sorted(self.roster.items())
        return digest_of("offer", *about, public_key)


class KeyOffer(Record):
    public_key: Hex32 = Field(description="a new X25519 public key, for this attempt alone")
    signature: str = Field(description="its signature, by the key on the site's card")
    pinned: bool = Field(description="whether the site has pinned the roster")


class Agreement(Record):
    terms: Terms
    offers: dict[str, KeyOffer]

    def asking(self, number: int, request_hash: str) -> bytes:
        """One digest of all that a request's masks depend on."""
        keys = [(name, offer.public_key) for name, offer in sorted(self.offers.items())]
        return digest_of("request", self.terms.offering("").hex(), keys, number, request_hash)

    def check_offers(self) -> None:
        roster = self.terms.roster
        _check_names(self.offers, roster, "The keys")
        if len({offer.public_key for offer in self.offers.values()}) < len(roster):
            raise UnsafeSumError("swapped-key", "Two sites were given the same key.")
        for name, offer in self.offers.items():
            if not is_sealed(roster[name], self.terms.offering(offer.public_key), offer.signature):
                raise UnsafeSumError("swapped-key", f"The key given for {name!r} is not its own.")


def is_sealed(card_key: str, digest: bytes, seal: str) -> bool:
    """Without cards, nobody can be held to a signature."""
    return not card_key or is_signed(card_key, digest, seal)


@dataclass(frozen=True)
class Trust:
    """A site's own side: what it signs with, whom it knows, and what it insists on."""

    key: ec.EllipticCurvePrivateKey | None = None
    federation: str = ""
    # The roster that it has pinned: each site of its role, with the key on its card.
    pinned: Mapping[str, str] | None = None
    secure_sums: Level = "open"
    share_figures: bool = True

    @property
    def level(self) -> Level:
        """What a masked run has at this site."""
        return "masked" if self.pinned is None else "pinned"

    @property
    def insists(self) -> bool:
        """Whether it refuses open runs, which would show the figures that it withholds."""
        return self.secure_sums != "open" or self.pinned is not None or not self.share_figures

    @property
    def card_key(self) -> str:
        return public_text(self.key) if self.key else ""

    def sign(self, digest: bytes) -> str:
        return signature_of(self.key, digest) if self.key else ""

    def check_settings(self) -> None:
        if self.secure_sums == "pinned" and self.pinned is None:
            raise InputError(
                "`secure-sums` is pinned, and no roster is. Have the coordinator run `fedretina "
                "federation roster`, and give its file to `fedretina site trust`."
            )

    def check_terms(self, terms: Terms, run_id: str) -> None:
        federations = {self.federation} if self.pinned else {self.federation, ""}
        if terms.run != run_id or (self.federation and terms.federation not in federations):
            raise UnsafeSumError("differing-request", "The keys are another run's or federation's.")
        if self.pinned is not None:
            _check_names(terms.roster, self.pinned, "The run's sites")
            if others := [name for name, key in terms.roster.items() if key != self.pinned[name]]:
                reason = f"The card given for {examples(others)} is not the pinned one."
                raise UnsafeSumError("swapped-key", reason)
        if len(terms.roster) < FEWEST_MASKED_SITES:
            reason = f"Masks need {FEWEST_MASKED_SITES} sites, and the run has {len(terms.roster)}."
            raise UnsafeSumError("missing-site", reason)


def _check_names(given: Mapping[str, object], known: Mapping[str, object], what: str) -> None:
    if invented := sorted(repr(name[:64]) for name in given.keys() - known.keys()):
        reason = f"{what} include {examples(invented)}, which the roster lacks."
        raise UnsafeSumError("invented-site", reason)
    if missing := sorted(repr(name[:64]) for name in known.keys() - given.keys()):
        raise UnsafeSumError("missing-site", f"{what} leave out {examples(missing)}.")
