"""The coordinator's side of a masked run: pass the sites' keys around, and add what they send."""

import uuid
from typing import Any, Protocol

from pydantic import ValidationError

from fedretina.core.errors import RunError
from fedretina.core.records import Record
from fedretina.metrics.figures import Json
from fedretina.privacy.dense import from_vector, zero_vector
from fedretina.protocol.agreement import Agreement, Terms, is_sealed
from fedretina.protocol.failures import UnsafeSumError
from fedretina.protocol.request import Dimensions, Reply, Request, SumRequest, Total
from fedretina.protocol.requests.compare import Compare
from fedretina.protocol.requests.confirm import Confirm
from fedretina.protocol.requests.masked import Masked, MaskedSum, checksum_of
from fedretina.protocol.requests.offer_key import OfferKey
from fedretina.results.comparison import Paired
from fedretina.results.documents import Privacy, Subset


class AskAll(Protocol):
    def __call__(self, request: Request[Reply], /) -> dict[str, Reply]: ...


class Attempt:
    """One exchange of keys, and the sums that are masked with them."""

    def __init__(self, terms: Terms, ask: AskAll) -> None:
        self.terms, self._ask = terms.replace(attempt=uuid.uuid4().hex), ask
        self._agreement = Agreement(terms=self.terms, offers=ask(OfferKey(terms=self.terms)))
        self._number = 0
        try:
            self._agreement.check_offers()
        except UnsafeSumError as error:
            raise RunError(f"The sites' keys were changed on their way. {error}") from None

    @property
    def privacy(self) -> Privacy:
        offers = self._agreement.offers
        pinned = tuple(name for name, offer in offers.items() if offer.pinned)
        level = "pinned" if len(pinned) == len(offers) else "masked"
        return Privacy(level=level, reason=None, pinned=pinned)

    def sum(
        self, request: SumRequest[Any, Total], size: Dimensions
    ) -> tuple[Total, dict[str, Json]]:
        """The total, and the figures that each site shares."""
        agreement, number = self._agreement, self._number
        self._number += 1
        masked = Masked.around(request, agreement, number)
        if self.privacy.pinned:
            confirm = Confirm(agreement=agreement, number=number, request_hash=masked.request_hash)
            signatures = {name: reply.signature for name, reply in self._ask(confirm).items()}
            masked = masked.replace(confirmations=signatures)
        replies, zero = self._ask(masked), request.zero(size)
        total, digest = (
            zero_vector(zero, request.grid),
            agreement.asking(number, masked.request_hash),
        )
        document = Paired if isinstance(request, Compare) else Subset
        for name, reply in replies.items():
            if problem := self._problem(name, reply, digest, len(total.memory), document):
                raise RunError(f"Site {name!r} sent a reply that was rejected: {problem}.")
            total.add(reply.payload)
        figures = {name: reply.figures or {} for name, reply in replies.items()}
        return from_vector(total, zero, request.grid, len(replies)), figures

    def _problem(
        self, name: str, reply: MaskedSum, digest: bytes, length: int, document: type[Record]
    ) -> str | None:
        checksum = checksum_of(reply.payload, digest)
        signed = is_sealed(self.terms.roster[name], checksum, reply.signature)
        if reply.checksum != checksum.hex() or not signed:
            return "it was changed on its way, or answers another request"
        if len(reply.payload) != length:
            return "it has the wrong length; compare the versions"
        try:
            if reply.figures is not None:
                document.model_validate(reply.figures)
        except ValidationError:
            return "its figures cannot be read"
        return None
