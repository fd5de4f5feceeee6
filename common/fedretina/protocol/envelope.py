"""A message as it travels, whatever carries it."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import StringConstraints

from fedretina.core.records import Record, pack, unpack

VERSION = 1
RunId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
R = TypeVar("R", bound=Record)
_PIECE_BYTES = 4 << 20


def wire_name(kind: type[Record]) -> str:
    """In messages and audit logs, a record keeps the name that it was released under."""
    return getattr(kind, "wire_name", kind.__name__)


class Envelope(Record):
    version: int = VERSION
    run_id: RunId
    # The name of the record inside, and on a reply the name of the site that gives it.
    holds: str
    site: str = ""
    payload: bytes

    @classmethod
    def around(cls, record: Record, run_id: str, site: str = "") -> Self:
        return cls(run_id=run_id, holds=wire_name(type(record)), site=site, payload=pack(record))

    def open(self, kind: type[R]) -> R:
        if self.version != VERSION:
            raise ValueError(f"it has protocol version {self.version}, not {VERSION}")
        if self.holds != wire_name(kind):
            raise ValueError(f"it holds a {self.holds} in place of a {wire_name(kind)}")
        return unpack(kind, self.payload)

    def version_gap(self, sender: str, receiver: str) -> str | None:
        """If the two cannot work together: the end of a sentence about the sender."""
        if self.version == VERSION:
            return None
        behind = sender if self.version < VERSION else receiver
        return f"has protocol version {self.version}, not {VERSION}, so {behind} must upgrade"

    def pieces(self) -> dict[str, dict[str, Any]]:
        """For a carrier that spends a call on each piece. A head's message is a single one."""
        pieces: dict[str, dict[str, Any]] = {"0": self.model_dump(exclude={"payload"})}
        for number, start in enumerate(range(0, len(self.payload), _PIECE_BYTES)):
            part = self.payload[start : start + _PIECE_BYTES]
            pieces.setdefault(str(number), {})["payload"] = part
        return pieces

    @classmethod
    def from_pieces(cls, pieces: Mapping[str, Mapping[str, Any]]) -> Self:
        try:
            parts = [pieces[str(number)].get("payload", b"") for number in range(len(pieces))]
            return cls.model_validate({**pieces["0"], "payload": b"".join(parts)})
        except (KeyError, TypeError, ValueError):
            raise ValueError("the message is not fedretina's") from None
