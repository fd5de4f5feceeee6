"""A message as it travels, whatever carries it."""

from typing import Annotated, Self, TypeVar

from pydantic import StringConstraints

from fedretina.records import Record, pack, unpack

VERSION = 1
RunId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
R = TypeVar("R", bound=Record)


class Envelope(Record):
    version: int = VERSION
    run_id: RunId
    # The name of the record inside, and on a reply the name of the site that gives it.
    holds: str
    site: str = ""
    payload: bytes

    @classmethod
    def around(cls, record: Record, run_id: str, site: str = "") -> Self:
        return cls(run_id=run_id, holds=type(record).__name__, site=site, payload=pack(record))

    def open(self, kind: type[R]) -> R:
        if self.version != VERSION:
            raise ValueError(f"it has protocol version {self.version}, not {VERSION}")
        if self.holds != kind.__name__:
            raise ValueError(f"it holds a {self.holds} in place of a {kind.__name__}")
        return unpack(kind, self.payload)
