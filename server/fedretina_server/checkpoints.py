"""A run's progress on disk: a ledger, and the state of each stage that it names.

The ledger is replaced last, so a kill at any moment leaves one whole checkpoint.
"""

import uuid
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError

from fedretina.errors import InputError
from fedretina.protocol.messages import Census
from fedretina.records import Record, pack, unpack
from fedretina.runs.folder import LEDGER
from fedretina.settings.fields import flag
from fedretina.settings.run import FREE_ON_RESUMING, Settings
from fedretina.storage import write_atomically

R = TypeVar("R", bound=Record)
FORMAT = 1


class Ledger(Record):
    census: dict[str, Census]
    members: list[str]
    exchanges: int
    absences: dict[str, list[str]]
    rounds: list[dict[str, Any]]
    warnings: list[str]


class _Saved(Record):
    format: int = FORMAT
    settings: dict[str, Any]
    ledger: Ledger
    files: dict[str, str]


class Checkpoints:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self._folder = folder
        self._settings = settings.model_dump(mode="json", exclude=FREE_ON_RESUMING)
        self._files: dict[str, str] = {}

    def open(self) -> Ledger | None:
        """The ledger of the run that is being resumed, if there is one."""
        if not (self._folder / LEDGER).exists():
            return None
        saved = self._read(_Saved, LEDGER)
        if saved.format != FORMAT:
            raise InputError(f"{self._folder} has format {saved.format}. Upgrade fedretina.")
        for field, before in saved.settings.items():
            if self._settings.get(field) != before:
                raise InputError(
                    f"The run cannot be resumed with other settings: {flag(field)} was {before!r}, "
                    f"and is {self._settings.get(field)!r}. To start again, add --overwrite."
                )
        self._files = saved.files
        return saved.ledger

    def recall(self, stage: str, kind: type[R]) -> R | None:
        return self._read(kind, self._files[stage]) if stage in self._files else None

    def save(self, ledger: Ledger, states: dict[str, Record], *, afresh: bool = False) -> None:
        """Adds or replaces these stages' states; `afresh` drops all the others."""
        files = {} if afresh else dict(self._files)
        for stage, state in states.items():
            files[stage] = f"{uuid.uuid4().hex}.state"
            write_atomically(self._folder / files[stage], pack(state))
        saved = _Saved(settings=self._settings, ledger=ledger, files=files)
        write_atomically(self._folder / LEDGER, pack(saved))
        self._files = files
        for path in self._folder.glob("*.state"):
            if path.name not in files.values():
                path.unlink()

    def _read(self, kind: type[R], name: str) -> R:
        try:
            return unpack(kind, (self._folder / name).read_bytes())
        except (FileNotFoundError, ValueError, KeyError, SafetensorError):
            raise InputError(
                f"The checkpoint in {self._folder} is damaged, or is from a newer fedretina. To "
                "start again, give --overwrite without --resume."
            ) from None
