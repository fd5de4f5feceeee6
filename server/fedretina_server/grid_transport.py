"""Carries messages over a Flower Grid, in simulation and in deployment alike."""

import time
from collections.abc import Mapping

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedretina.errors import RunError
from fedretina.protocol.envelope import Envelope
from fedretina_server.transport import Replies, Undelivered

_LONGEST_PAUSE = 0.25


class GridTransport:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._nodes: dict[str, int] = {}

    def wait_for(self, count: int, quorum: int, timeout: float) -> None:
        started = time.monotonic()
        while (connected := len(list(self._grid.get_node_ids()))) < count:
            if not _pause(started, timeout):
                if connected >= quorum:
                    return
                raise RunError(
                    f"Only {connected} of {count} sites connected within {timeout:g} s. Start "
                    "the others, or raise `join-timeout`."
                )

    def introduce(self, category: str, request: Envelope, timeout: float) -> Replies:
        requests = dict.fromkeys(self._grid.get_node_ids(), request)
        self._nodes, replies = {}, {}
        for node, reply in self._send(category, requests, timeout).items():
            name = (isinstance(reply, Envelope) and reply.site) or f"node {node}"
            if name in replies:
                raise RunError(f"Two sites are called {name!r}. Give each a name of its own.")
            self._nodes[name], replies[name] = node, reply
        return replies

    def exchange(self, category: str, requests: Mapping[str, Envelope], timeout: float) -> Replies:
        by_node = {self._nodes[name]: request for name, request in requests.items()}
        replies = self._send(category, by_node, timeout)
        return {name: replies[self._nodes[name]] for name in requests}

    def _send(
        self, category: str, requests: Mapping[int, Envelope], timeout: float
    ) -> dict[int, Envelope | Undelivered]:
        # The Grid's own send_and_receive sleeps 3 s between looks.
        messages = [Message(_content(r), node, category) for node, r in requests.items()]
        ids = list(self._grid.push_messages(messages))
        if len(ids) != len(messages) or not all(ids):
            raise RunError("The SuperLink did not accept a request. See its log.")
        waiting = dict(zip(ids, requests, strict=True))
        replies: dict[int, Envelope | Undelivered] = dict.fromkeys(
            requests, Undelivered(f"gave no reply within {timeout:g} s")
        )
        started = time.monotonic()
        while waiting and _pause(started, timeout):
            for message in self._grid.pull_messages(list(waiting)):
                replies[waiting.pop(message.metadata.reply_to_message_id)] = _received(message)
        return replies


def _pause(started: float, timeout: float) -> bool:
    """Sleeps, longer as the wait grows; False once the time is up."""
    waited = time.monotonic() - started
    time.sleep(min(0.005 + waited / 20, _LONGEST_PAUSE))
    return waited < timeout


def _received(message: Message) -> Envelope | Undelivered:
    if message.has_error():
        # The reason is the site's own text, and may name its files.
        return Undelivered(f"stopped or went offline (Flower error {message.error.code})")
    try:
        payload = message.content.array_records["payload"]["bytes"].data
        header = message.content.config_records["envelope"]
        return Envelope.model_validate({**header, "payload": payload})
    except (KeyError, ValueError):
        return Undelivered("sent a reply that is not fedretina's")


def _content(envelope: Envelope) -> RecordDict:
    payload = Array("uint8", (len(envelope.payload),), "safetensors", envelope.payload)
    header = ConfigRecord(envelope.model_dump(exclude={"payload"}))
    return RecordDict({"envelope": header, "payload": ArrayRecord({"bytes": payload})})
