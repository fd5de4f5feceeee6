"""Any request whose replies add up, answered under masks that cancel only in the sum."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, Record, pack, unpack
from fedretina.metrics.figures import Json
from fedretina.privacy.dense import to_vector
from fedretina.privacy.masks import mask
from fedretina.protocol.agreement import Agreement, digest_of, is_sealed
from fedretina.protocol.envelope import wire_name
from fedretina.protocol.failures import UnsafeSumError
from fedretina.protocol.request import (
    REQUESTS,
    Dimensions,
    Example,
    Rehearsal,
    Request,
    SiteRun,
    SumRequest,
)
from fedretina.protocol.requests.confirm import checked_key
from fedretina.settings.policy import Policy


class MaskedSum(Record):
    payload: Array = Field(description="the sums, under masks")
    checksum: str = Field(description="a hash of the payload and the request")
    signature: str = Field(description="its signature, by the key on the site's card")
    figures: Json | None = Field(description="at a run's end, the site's summary figures")


def checksum_of(payload: Array, digest: bytes) -> bytes:
    return digest_of("reply", digest.hex(), hashlib.sha256(payload.data).hexdigest())


class Masked(Request[MaskedSum]):
    answered_by, category, stage, role = MaskedSum, "train", "rounds", None

    agreement: Agreement
    number: int = Field(ge=0)
    kind: str
    # As bytes, so that every site hashes the same.
    request: Array
    # Each site's signature on this very request, if any site has pinned the roster.
    confirmations: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def around(cls, request: SumRequest[Any, Any], agreement: Agreement, number: int) -> Self:
        packed, kind = np.frombuffer(pack(request), np.uint8), wire_name(type(request))
        return cls(agreement=agreement, number=number, kind=kind, request=packed)

    @cached_property
    def request_hash(self) -> str:
        return digest_of("content", self.kind, hashlib.sha256(self.request.data).hexdigest()).hex()

    @cached_property
    def inner(self) -> SumRequest[Any, Any]:
        kind = REQUESTS.get(self.kind)
        if kind is None or not issubclass(kind, SumRequest):
            raise ValueError(f"there is no sum called {self.kind[:64]!r}")
        return unpack(kind, self.request.tobytes())

    def unwrapped(self) -> Request[Any]:
        return self.inner

    @property
    def hides_sums(self) -> bool:
        return True

    def answer(self, site: SiteRun) -> MaskedSum:
        agreement, request, trust = self.agreement, self.inner, site.trust
        name, key = checked_key(agreement, site)
        digest = agreement.asking(self.number, self.request_hash)
        key.record_request(self.number, digest)
        for other, card_key in (trust.pinned or {}).items():
            if not is_sealed(card_key, digest, self.confirmations.get(other, "")):
                reason = f"Site {other!r} has not confirmed that it was asked the same."
                raise UnsafeSumError("differing-request", reason)

        reply, (classes, size) = request.answer(site), request.dimensions(site)
        summand, zero = request.summand(reply), request.zero(size)
        vector = to_vector(summand, zero, request.grid, len(agreement.offers))
        key.record_answer(self.number, hashlib.sha256(vector.memory.data).digest())
        public = {n: bytes.fromhex(offer.public_key) for n, offer in agreement.offers.items()}
        mask(vector, name, key.private, public, digest)
        ends, checksum = request.stage == "end", checksum_of(vector.memory, digest)
        if ends:
            key.destroy()
        return MaskedSum(
            payload=vector.memory,
            checksum=checksum.hex(),
            signature=trust.sign(checksum),
            figures=request.site_figures(reply, classes) if ends and trust.share_figures else None,
        )

    def permit(self, policy: Policy, site: SiteRun) -> None:
        self.inner.permit(policy, site)

    def particulars(self) -> Json:
        return {"number": self.number} | self.inner.particulars()

    def has_shape(self, reply: MaskedSum, size: Dimensions) -> bool:
        return reply.payload.dtype == np.uint8 and reply.payload.ndim == 1

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        """Each sum shows its own."""
        return iter(())
