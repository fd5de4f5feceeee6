"""What the coordinator needs of whatever carries its messages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from fedretina.protocol.envelope import Envelope


@dataclass(frozen=True)
class Undelivered:
    """Stands in for a reply that never came."""

    reason: str


Replies = dict[str, Envelope | Undelivered]


class Transport(Protocol):
    def wait_for(self, count: int, quorum: int, timeout: float) -> None:
        """Returns once `count` sites are connected, or at the deadline if `quorum` of them are."""

    def introduce(self, category: str, request: Envelope, timeout: float) -> Replies:
        """Sends a run's first request to every site, and learns their names."""

    def exchange(self, category: str, requests: Mapping[str, Envelope], timeout: float) -> Replies:
        """Sends each named site its request."""
