"""The sites of one run, as something to ask typed questions of."""

import functools
import operator
import time
from collections.abc import Iterable, Mapping
from typing import TypeVar, cast

from fedretina.errors import RunError
from fedretina.metrics.figures import Json
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import Failure
from fedretina.protocol.messages import Request
from fedretina.records import Record
from fedretina_server.transport import Replies, Transport, Undelivered

R = TypeVar("R", bound=Record)
T = TypeVar("T")


class SiteError(RunError):
    """Some sites failed; each has the cause in its own log."""


def total(parts: Iterable[T]) -> T:
    return functools.reduce(operator.add, parts)


class Federation:
    """Replies come back in the order of the sites' names, so every sum is taken in one order."""

    def __init__(self, transport: Transport, run_id: str, reply_timeout: float) -> None:
        self.run_id = run_id
        self.names: list[str] = []
        self.exchanges = 0
        self._transport, self._timeout = transport, reply_timeout
        self._sent = self._received = 0
        self._since = time.monotonic()

    def introduce(self, request: Request[R], timeout: float) -> dict[str, R]:
        envelope = Envelope.around(request, self.run_id)
        replies = self._transport.introduce(request.category, envelope, timeout)
        self.names = sorted(replies)
        return self._opened(request, dict.fromkeys(replies, envelope), replies)

    def ask_all(self, request: Request[R]) -> dict[str, R]:
        return self.ask(dict.fromkeys(self.names, request))

    def ask(self, requests: Mapping[str, Request[R]]) -> dict[str, R]:
        """One exchange. The requests are all of one kind."""
        distinct = {id(request): request for request in requests.values()}
        packed = {key: Envelope.around(request, self.run_id) for key, request in distinct.items()}
        envelopes = {name: packed[id(request)] for name, request in requests.items()}
        first = next(iter(requests.values()))
        replies = self._transport.exchange(first.category, envelopes, self._timeout)
        return self._opened(first, envelopes, replies)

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

    def _opened(
        self, request: Request[R], sent: Mapping[str, Envelope], replies: Replies
    ) -> dict[str, R]:
        self.exchanges += 1
        self._sent += sum(len(envelope.payload) for envelope in sent.values())
        opened: dict[str, R] = {}
        problems = []
        for name, reply in sorted(replies.items()):
            if isinstance(reply, Undelivered):
                problems.append(f"Site {name!r} {reply.reason}.")
                continue
            self._received += len(reply.payload)
            try:
                if reply.holds == Failure.__name__:
                    problems.append(f"Site {name!r} failed with {reply.open(Failure)}.")
                else:
                    opened[name] = cast(R, reply.open(request.answered_by))
            except ValueError as error:
                problems.append(f"Site {name!r} sent a reply that cannot be used: {error}.")
        if problems:
            raise SiteError(" ".join(problems) + " The details are in each such site's log.")
        return opened
