"""Takes a request to its handler, and lets nothing but a code leave the site if it fails."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from fedretina.core.errors import InputError
from fedretina.core.records import Record
from fedretina.protocol.envelope import Envelope
from fedretina.protocol.failures import BadRequestError, Failure
from fedretina.protocol.messages import Request
from fedretina_client.config import SiteConfig


@dataclass(frozen=True)
class Visit:
    """A site, as one run meets it."""

    site: SiteConfig
    run_id: str

    @property
    def folder(self) -> Path:
        return self.site.state / self.run_id


Handler = TypeVar("Handler", bound=Callable[[Visit, Any], Record])


class Service:
    """The requests that one role answers."""

    def __init__(self) -> None:
        self._handlers: dict[type[Request[Any]], Callable[[Visit, Any], Record]] = {}

    def answers(self, kind: type[Request[Any]]) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self._handlers[kind] = handler
            return handler

        return register

    def reply(self, site: SiteConfig, envelope: Envelope) -> Envelope:
        try:
            request = open_request(envelope, self._handlers)
            reply = self._handlers[type(request)](Visit(site, envelope.run_id), request)
        except Exception as error:
            log_failure(site.log, envelope.run_id, error)
            reply = Failure.of(error)
        return Envelope.around(reply, envelope.run_id, site.name)


def open_request(envelope: Envelope, kinds: Iterable[type[Request[Any]]]) -> Request[Any]:
    for kind in kinds:
        if kind.__name__ == envelope.holds:
            try:
                return envelope.open(kind)
            except Exception as error:
                raise BadRequestError(f"The request cannot be read: {error}") from error
    raise BadRequestError(f"This site answers no request called {envelope.holds[:64]!r}.")


def log_failure(path: Path, run_id: str, error: Exception) -> None:
    cause = f"{error}\n" if isinstance(error, InputError) else traceback.format_exc()
    now = datetime.now(UTC).isoformat(timespec="seconds")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", errors="backslashreplace") as log:
        log.write(f"{now} run {run_id}, {Failure.of(error)}\n{cause}")
