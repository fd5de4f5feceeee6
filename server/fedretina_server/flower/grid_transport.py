"""Carries messages over a Flower Grid, in simulation and in deployment alike."""

import time
from collections.abc import Mapping

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid

from fedretina.core.errors import RunError
from fedretina.core.progress import Progress, silent
from fedretina.protocol.envelope import Envelope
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
        # The Grid's own send_and_receive sleeps 3 s between looks.
        def push(names: list[str], nodes: Mapping[str, NodeInfo]) -> dict[str, str]:
            ttl = timeout + _CLOCK_ALLOWANCE
            messages = [
                Message(_content(requests[name]), nodes[name].node_id, category, ttl=ttl)
                for name in names
            ]
            ids = list(self._grid.push_messages(messages))
            # The SuperLink takes no request for a site that has just been removed.
            return {key: name for key, name in zip(ids, names, strict=True) if key}

        replies: Replies = dict.fromkeys(requests, _OFFLINE)
        waiting = push([name for name in requests if name in online], online)
        started = called = time.monotonic()
        # When each site that has only just gone was missed. Each is asked again once at most.
        away = {name: started for name in requests if name in self._present - online.keys()}
        self._present = set(online)
        asked_again: set[str] = set()
        while (waiting or away) and _pause(started, timeout):
            for message in self._grid.pull_messages(list(waiting)) if waiting else ():
                if name := waiting.pop(message.metadata.reply_to_message_id, None):
                    replies[name] = _received(message)
                    if replies[name] == _WENT_OFFLINE:
                        self._present.discard(name)
                        away |= {} if name in asked_again else {name: time.monotonic()}
            if (waiting or away) and time.monotonic() - called > _ROLL_CALL_SECONDS:
                called, now = time.monotonic(), self._online()
                # A site that has restarted has lost the request that it was working on.
                lost = _restarted(online, now) & set(waiting.values()) - asked_again
                back = sorted(lost | (away.keys() & now.keys()))
                asked_again.update(back)
                self._present.update(back)
                waiting = {k: n for k, n in waiting.items() if n not in back} | push(back, now)
                away = {
                    name: since
                    for name, since in away.items()
                    if name not in back and called - since < _RESTART_SECONDS
                }
        late = Undelivered(f"gave no reply within {timeout:g} s")
        return replies | dict.fromkeys(waiting.values(), late)


def _restarted(before: Mapping[str, NodeInfo], now: Mapping[str, NodeInfo]) -> set[str]:
    both = before.keys() & now.keys()
    return {name for name in both if now[name].last_activated_at != before[name].last_activated_at}


def _pause(started: float, timeout: float) -> bool:
    """Sleeps, longer as the wait grows; False once the time is up."""
    waited = time.monotonic() - started
    time.sleep(min(0.003 + waited / 100, _LONGEST_PAUSE))
    return waited < timeout


def _twins(name: str) -> RunError:
    return RunError(f"Two sites are called {name!r}. Give each a name of its own.")


def _received(message: Message) -> Envelope | Undelivered:
    if message.has_error():
        if message.error.code == ErrorCode.NODE_UNAVAILABLE:
            return _WENT_OFFLINE
        # The reason is the site's own text, and may name its files.
        return Undelivered(f"could not answer (Flower error {message.error.code})")
    try:
        return Envelope.from_pieces(message.content.config_records)
    except ValueError:
        return Undelivered("sent a reply that is not fedretina's")


def _content(envelope: Envelope) -> RecordDict:
    return RecordDict({key: ConfigRecord(piece) for key, piece in envelope.pieces().items()})
