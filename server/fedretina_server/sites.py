"""The sites of one run, as something to ask typed questions of."""

import functools
import operator
import time
from collections.abc import Iterable, Mapping
from typing import TypeVar, cast

from safetensors import SafetensorError

from fedretina.core.errors import RunError
from fedretina.core.records import Record
from fedretina.metrics.figures import Json
from fedretina.protocol.checks import Dimensions, check_reply
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure
from fedretina.protocol.messages import Request
from fedretina.settings.run import Participation
from fedretina_server.transport import Replies, Transport, Undelivered

R = TypeVar("R", bound=Record)
T = TypeVar("T")


class SiteError(RunError):
    """Some sites failed; each has the cause in its own log."""


def total(parts: Iterable[T]) -> T:
    return functools.reduce(operator.add, parts)


class Sites:
    """Replies come back in the order of the sites' names, so every sum is taken in one order.

    A site that fails is left out of that exchange's replies, as long as a quorum remains.
    """

    def __init__(
        self,
        transport: Transport,
        run_id: str,
        participation: Participation,
        dimensions: Dimensions,
    ) -> None:
        self.run_id = run_id
        self.names: list[str] = []
        self.exchanges = 0
        # For each site, why it missed each exchange that it missed.
        self.absences: dict[str, list[str]] = {}
        self._transport, self._participation, self._dimensions = (
            transport,
            participation,
            dimensions,
        )
        self._sent = self._received = 0
        self._since = time.monotonic()

    def introduce(self, request: Request[R]) -> dict[str, R]:
        """Waits for the sites, and sends the first request. Those that answer it take part."""
        expected, quorum = self._participation.clients, self._participation.quorum
        self._transport.wait_for(expected, quorum or expected, self._participation.join_timeout)
        envelope = Envelope.around(request, self.run_id)
        timeout = self._participation.prepare_timeout
        replies = self._transport.introduce(request.category, envelope, timeout)
        self._sent += len(envelope.payload) * len(replies)
        opened = self._opened(dict.fromkeys(replies, request), replies)
        self.names = list(opened)
        return opened

    def ask_all(self, request: Request[R]) -> dict[str, R]:
        return self.ask(dict.fromkeys(self.names, request))

    def ask(self, requests: Mapping[str, Request[R]]) -> dict[str, R]:
        """One exchange. The requests are all of one kind."""
        distinct = {id(request): request for request in requests.values()}
        packed = {key: Envelope.around(request, self.run_id) for key, request in distinct.items()}
        envelopes = {name: packed[id(request)] for name, request in requests.items()}
        category = next(iter(requests.values())).category
        replies = self._transport.exchange(category, envelopes, self._participation.reply_timeout)
        self._sent += sum(len(envelope.payload) for envelope in envelopes.values())
        return self._opened(requests, replies)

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

    def _opened(self, requests: Mapping[str, Request[R]], replies: Replies) -> dict[str, R]:
        self.exchanges += 1
        opened: dict[str, R] = {}
        problems: dict[str, str] = {}
        for name in sorted(replies):
            result = self._open(requests[name], replies.pop(name))
            if isinstance(result, str):
                problems[name] = result
            else:
                opened[name] = result
        quorum = self._participation.quorum
        if problems and (quorum is None or len(opened) < quorum):
            named = " ".join(f"Site {name!r} {problem}." for name, problem in problems.items())
            short = f" That leaves {len(opened)}, and the quorum is {quorum}." if quorum else ""
            raise SiteError(f"{named}{short} The details are in each such site's log.")
        for name, problem in problems.items():
            self.absences.setdefault(name, []).append(problem)
        return opened

    def _open(self, request: Request[R], reply: Envelope | Undelivered) -> R | str:
        """The reply, or what the site did in its place."""
        if isinstance(reply, Undelivered):
            return reply.reason
        self._received += len(reply.payload)
        try:
            if reply.holds == Failure.__name__:
                return f"failed with {reply.open(Failure)}"
            record = reply.open(request.answered_by)
            check_reply(request, record, self._dimensions)
        except (ValueError, KeyError, SafetensorError) as error:
            return f"sent a reply that was rejected: {str(error).splitlines()[0]}"
        return cast(R, record)
