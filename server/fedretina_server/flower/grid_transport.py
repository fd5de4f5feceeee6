"""Carries messages over a Flower Grid, in simulation and in deployment alike."""

import time
from collections.abc import Mapping, Set

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid

from fedretina.core.errors import RunError
from fedretina.core.progress import Progress, silent
from fedretina.protocol.envelope import Envelope
from fedretina_server.flower.inbox import Inbox
from fedretina_server.transport import Replies, Undelivered

_LONGEST_PAUSE = 0.25
_ROLL_CALL_SECONDS = 1.0
# A request outlives its deadline by what a site's clock may be ahead, and is then withdrawn.
_CLOCK_ALLOWANCE = 10.0
# How long a site that has just gone is waited for: enough for `site up` to start again.
_RESTART_SECONDS = 15.0
_OFFLINE, _WENT_OFFLINE = Undelivered("is offline"), Undelivered("went offline")


class GridTransport:
    """Given a roster of names and public keys, it knows those sites and no other node.

    Without one, a node has the name that it was registered under or, failing that, gives itself.
    """

    def __init__(
        self, grid: Grid, roster: Mapping[str, bytes] | None = None, progress: Progress = silent
    ) -> None:
        self._grid, self._roster, self._progress = grid, roster, progress
        self._given_names: dict[int, str] = {}
        # Those that were online when last asked.
        self._present: set[str] = set()

    def wait_for(self, count: int, quorum: int, timeout: float) -> None:
        started = time.monotonic()
        while True:
            online = self._online()
            self._progress("Waiting for the sites", min(len(online), count), count)
            if len(online) >= count:
                return
            if not _pause(started, timeout):
                break
        if len(online) < quorum:
            missing = ", ".join(name for name in self._roster or () if name not in online)
            raise RunError(
                f"Only {len(online)} of {count} sites connected within {timeout:g} s. "
                + (f"Missing: {missing}. " if missing else "")
                + "Start the others, raise `join-timeout`, or lower `quorum`."
            )

    def introduce(self, category: str, request: Envelope, timeout: float) -> Replies:
        self._given_names = {}
        online, replies = self._online(), {}
        for known_as, reply in self._send(
            category, dict.fromkeys(online, request), online, timeout
        ).items():
            node = online[known_as]
            name = node.name or (isinstance(reply, Envelope) and reply.site) or known_as
            if name in replies:
                raise _twins(name)
            self._given_names[node.node_id], replies[name] = name, reply
        return replies

    def exchange(self, category: str, requests: Mapping[str, Envelope], timeout: float) -> Replies:
        return self._send(category, requests, self._online(), timeout)

    def _online(self) -> dict[str, NodeInfo]:
        online = {}
        for node in self._grid.get_nodes():
            if self._roster is None or self._roster.get(node.name) == node.public_key:
                name = node.name or self._given_names.get(node.node_id, f"node {node.node_id}")
                if name in online:
                    raise _twins(name)
                online[name] = node
        return online

    def _send(
        self,
        category: str,
        requests: Mapping[str, Envelope],
        online: Mapping[str, NodeInfo],
        timeout: float,
    ) -> Replies:
        exchange = _Exchange(self._grid, category, requests, timeout)
        exchange.ask(requests.keys() & online.keys(), online)
        exchange.await_return(requests.keys() & (self._present - online.keys()))
        started = last_roll_call = time.monotonic()
        # The Grid's own send_and_receive sleeps 3 s between looks.
        while exchange.is_open() and _pause(started, timeout):
            exchange.collect()
            if exchange.is_open() and time.monotonic() - last_roll_call > _ROLL_CALL_SECONDS:
                last_roll_call = time.monotonic()
                exchange.call_roll(self._online())
        gone = {name for name, reply in exchange.replies.items() if reply == _WENT_OFFLINE}
        self._present = (online.keys() | exchange.asked_again) - gone
        return exchange.replies


class _Exchange:
    """A request to each site. One that goes away is asked again if it soon returns, but once."""

    def __init__(
        self, grid: Grid, category: str, requests: Mapping[str, Envelope], timeout: float
    ) -> None:
        self._grid, self._inbox = grid, Inbox(grid)
        self._category, self._requests, self._timeout = category, requests, timeout
        # What each site's outcome would be if the exchange ended now.
        self.replies: Replies = dict.fromkeys(requests, _OFFLINE)
        self.asked_again: set[str] = set()
        # By the id of each open request: its site, and when that site had last connected.
        self._unanswered: dict[str, tuple[str, str]] = {}
        self._awaited_until: dict[str, float] = {}

    def is_open(self) -> bool:
        return bool(self._unanswered or self._awaited_until)

    def ask(self, sites: Set[str], online: Mapping[str, NodeInfo]) -> None:
        names, ttl = sorted(sites), self._timeout + _CLOCK_ALLOWANCE
        messages = [
            Message(_content(self._requests[name]), online[name].node_id, self._category, ttl=ttl)
            for name in names
        ]
        for name, key in zip(names, self._grid.push_messages(messages), strict=True):
            # The SuperLink takes no request for a site that has just been removed.
            if key:
                self._unanswered[key] = name, online[name].last_activated_at
                self.replies[name] = Undelivered(f"gave no reply within {self._timeout:g} s")

    def await_return(self, sites: Set[str]) -> None:
        deadline = time.monotonic() + _RESTART_SECONDS
        self._awaited_until |= dict.fromkeys(sites - self.asked_again, deadline)

    def collect(self) -> None:
        self._collect(self._unanswered.keys())

    def call_roll(self, online: Mapping[str, NodeInfo]) -> None:
        """Flower reports no site that has restarted, nor one that left during its upload."""
        lost = {
            key
            for key, (name, connected_at) in self._unanswered.items()
            if name not in online or online[name].last_activated_at != connected_at
        }
        # A last look, at which the SuperLink also withdraws the requests of absent sites.
        self._collect(lost)
        for key in lost & self._unanswered.keys():
            self._settle(key, _WENT_OFFLINE)
        back = self._awaited_until.keys() & online.keys()
        self.asked_again |= back
        self.ask(back, online)
        self._awaited_until = {
            name: deadline
            for name, deadline in self._awaited_until.items()
            if name not in back and time.monotonic() < deadline
        }

    def _collect(self, keys: Set[str]) -> None:
        for key, message in self._inbox.take(keys).items():
            self._settle(key, _received(message))

    def _settle(self, key: str, reply: Envelope | Undelivered) -> None:
        name, _ = self._unanswered.pop(key)
        self.replies[name] = reply
        if reply == _WENT_OFFLINE:
            self.await_return({name})


def _pause(started: float, timeout: float) -> bool:
    """Sleeps, longer as the wait grows; False once the time is up."""
    waited = time.monotonic() - started
    time.sleep(min(0.003 + waited / 100, _LONGEST_PAUSE))
    return waited < timeout


def _twins(name: str) -> RunError:
    return RunError(f"Two sites are called {name!r}. Give each a name of its own.")


def _received(message: Message) -> Envelope | Undelivered:
    if message.has_error():
        # The second means an upload that broke off, or a site that was removed.
        if message.error.code in (ErrorCode.NODE_UNAVAILABLE, ErrorCode.MESSAGE_UNAVAILABLE):
            return _WENT_OFFLINE
        # The reason is the site's own text, and may name its files.
        return Undelivered(f"could not answer (Flower error {message.error.code})")
    try:
        return Envelope.from_pieces(message.content.config_records)
    except ValueError:
        return Undelivered("sent a reply that is not fedretina's")


def _content(envelope: Envelope) -> RecordDict:
    return RecordDict({key: ConfigRecord(piece) for key, piece in envelope.pieces().items()})
