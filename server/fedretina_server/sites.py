"""The sites of one run, as something to ask: for the sum of their replies, or for each one."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, cast

from safetensors import SafetensorError

from fedretina.core.errors import RunError
from fedretina.core.records import is_finite, total
from fedretina.metrics.figures import Json
from fedretina.protocol.agreement import Terms
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure
from fedretina.protocol.request import Dimensions, Reply, Request, SumRequest, Total
from fedretina.results.documents import Privacy
from fedretina.settings.run import Participation
from fedretina_server.levels import Federation
from fedretina_server.secure_sums import Attempt
from fedretina_server.transport import Replies, Transport, Undelivered

_NOT_FINITE = "sent a reply that was rejected: it holds values that are not finite"


class SiteError(RunError):
    """Some sites failed; each has the cause in its own log."""

    names: Sequence[str] = ()


class NotFiniteError(SiteError):
    """All that failed sent numbers that had overflowed."""


class NotUnderstoodError(SiteError):
    """All that failed did not know the request, as the first release does a newer one."""


class AbsentError(SiteError):
    """All that failed gave no reply."""


class _SpentKeyError(SiteError):
    """All that failed had restarted, or answered before, and need new keys."""


_KINDS: dict[str, type[SiteError]] = {
    "out-of-range": NotFiniteError,
    "bad-request": NotUnderstoodError,
    "spent-key": _SpentKeyError,
}


@dataclass(frozen=True)
class _Problem:
    text: str
    kind: type[SiteError] = SiteError


@dataclass(frozen=True)
class Summed(Generic[Total]):
    total: Total
    # The request's `site_figures`, for each site that is in the total. Masks may leave them empty.
    by_site: dict[str, Json]


class Sites:
    """The first request goes to whichever sites connect, and those that answer it take part.

    After that a request goes to all of them or, given by name, to some. A site that fails is left
    out of that exchange, as long as a quorum remains.
    """

    def __init__(
        self,
        transport: Transport,
        run_id: str,
        participation: Participation,
        classes: Sequence[str],
        features: int,
    ) -> None:
        self.run_id = run_id
        self.names: list[str] = []
        self.exchanges = 0
        # For each site, why it missed each exchange that it missed.
        self.absences: dict[str, list[str]] = {}
        self._transport, self._participation = transport, participation
        self._classes, self._size = classes, Dimensions(len(classes), features)
        self._sent = self._received = 0
        self._since = time.monotonic()
        self._attempt: Attempt | None = None

    @property
    def masked(self) -> bool:
        return self._attempt is not None

    def mask(self, federation: Federation | None, recipe: str = "") -> Privacy:
        """Exchanges keys among the sites that take part. From now on, every sum is masked."""
        federation = federation or Federation()
        terms = Terms(
            federation=federation.fingerprint,
            run=self.run_id,
            attempt="",
            recipe=recipe,
            roster={name: federation.card_keys.get(name, "") for name in self.names},
        )
        self._attempt = Attempt(terms, self.each)
        return self._attempt.privacy

    def sum(
        self, request: SumRequest[Reply, Total] | Mapping[str, SumRequest[Reply, Total]]
    ) -> Summed[Total]:
        """One exchange, of which a caller gets the total and a few figures by site."""
        if self._attempt is None:
            return self.add_up(request, self.each(request))
        if isinstance(request, Mapping):
            # Masks cancel only if every site is asked, and asked the same.
            (request,) = {id(request[name]): request[name] for name in self.names}.values()
        try:
            return Summed(*self._attempt.sum(request, self._size))
        except _SpentKeyError:
            self.exchanges -= 1
            self._attempt = Attempt(self._attempt.terms, self.each)
            return Summed(*self._attempt.sum(request, self._size))

    def each(self, request: Request[Reply] | Mapping[str, Request[Reply]]) -> dict[str, Reply]:
        """One exchange, with every reply. Requests by name are all of one kind."""
        if isinstance(request, Mapping):
            return self._exchange(request)
        if self.names:
            return self._exchange(dict.fromkeys(self.names, request))
        return self._introduce(request)

    def add_up(
        self,
        request: SumRequest[Reply, Total] | Mapping[str, SumRequest[Reply, Total]],
        replies: Mapping[str, Reply],
    ) -> Summed[Total]:
        """Adds open replies. They are in the order of the sites' names."""
        asked = request if isinstance(request, Mapping) else dict.fromkeys(replies, request)
        return Summed(
            total(asked[name].summand(reply) for name, reply in replies.items()),
            {n: asked[n].site_figures(reply, self._classes) for n, reply in replies.items()},
        )

    def cost(self) -> Json:
        """Time and traffic since this was last called."""
        now = time.monotonic()
        cost = {
            "seconds": round(now - self._since, 3),
            "bytes_sent": self._sent,
            "bytes_received": self._received,
        }
        self._since, self._sent, self._received = now, 0, 0
        return cost

    def _introduce(self, request: Request[Reply]) -> dict[str, Reply]:
        limits, envelope = self._participation, Envelope.around(request, self.run_id)
        self._transport.wait_for(
            limits.clients, limits.quorum or limits.clients, limits.join_timeout
        )
        replies = self._transport.introduce(request.category, envelope, limits.prepare_timeout)
        self._sent += len(envelope.payload) * len(replies)
        opened = self._opened(dict.fromkeys(replies, request), replies)
        self.names = list(opened)
        return opened

    def _exchange(self, requests: Mapping[str, Request[Reply]]) -> dict[str, Reply]:
        distinct = {id(request): request for request in requests.values()}
        packed = {key: Envelope.around(request, self.run_id) for key, request in distinct.items()}
        envelopes = {name: packed[id(request)] for name, request in requests.items()}
        category = next(iter(requests.values())).category
        replies = self._transport.exchange(category, envelopes, self._participation.reply_timeout)
        self._sent += sum(len(envelope.payload) for envelope in envelopes.values())
        return self._opened(requests, replies)

    def _opened(self, requests: Mapping[str, Request[Reply]], replies: Replies) -> dict[str, Reply]:
        self.exchanges += all(request.counted for request in requests.values())
        results = {name: self._open(requests[name], replies.pop(name)) for name in sorted(replies)}
        opened = {name: reply for name, reply in results.items() if not isinstance(reply, _Problem)}
        problems = {name: what for name, what in results.items() if isinstance(what, _Problem)}
        quorum = self._participation.quorum
        if problems and (quorum is None or len(opened) < quorum):
            named = " ".join(f"Site {name!r} {problem.text}." for name, problem in problems.items())
            short = f" That leaves {len(opened)}, and the quorum is {quorum}." if quorum else ""
            kinds = {problem.kind for problem in problems.values()}
            kind = kinds.pop() if len(kinds) == 1 else SiteError
            error = kind(f"{named}{short} The details are in each such site's log.")
            error.names = list(problems)
            raise error
        for name, problem in problems.items():
            self.absences.setdefault(name, []).append(problem.text)
        return opened

    def _open(self, request: Request[Reply], envelope: Envelope | Undelivered) -> Reply | _Problem:
        """The reply, or what the site did in its place."""
        if isinstance(envelope, Undelivered):
            return _Problem(envelope.reason, AbsentError)
        self._received += len(envelope.payload)
        if gap := envelope.version_gap("that site", "the coordinator"):
            return _Problem(gap)
        try:
            if envelope.holds == Failure.__name__:
                failure = envelope.open(Failure)
                kind = _KINDS.get(failure.cause or failure.code, SiteError)
                return _Problem(f"failed with {failure}", kind)
            reply = cast(Reply, envelope.open(request.answered_by))
            if not is_finite(reply):
                return _Problem(_NOT_FINITE, NotFiniteError)
            if not request.has_shape(reply, self._size):
                raise ValueError("it has the wrong shape")
        except (ValueError, KeyError, SafetensorError) as error:
            return _Problem(f"sent a reply that was rejected: {str(error).splitlines()[0]}")
        return reply
