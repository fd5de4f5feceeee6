"""What the Ray engine is started with, and what it then tells its launcher, a JSON line each."""

from pathlib import Path
from typing import Literal

from fedretina.errors import InputError, RunError
from fedretina.records import Record
from fedretina_server.federation import SiteError

_ERRORS = {"input-error": InputError, "site-error": SiteError, "run-error": RunError}


class EngineOrder(Record):
    scratch: Path
    nodes: int
    workers: int | None
    ray_address: str | None
    device: str


class Event(Record):
    kind: Literal["progress", "done", "input-error", "site-error", "run-error"]
    text: str = ""
    done: int = 0
    total: int = 0

    @classmethod
    def of_error(cls, error: InputError | RunError) -> "Event":
        kind = next(kind for kind, raised in _ERRORS.items() if isinstance(error, raised))
        return cls.model_validate({"kind": kind, "text": str(error)})

    def error(self) -> Exception:
        return _ERRORS[self.kind](self.text)
