"""A result folder appears whole or not at all, and replaces another only when asked to."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fedretina.core.errors import InputError
from fedretina.core.storage import write_atomically
from fedretina.results.documents import METRICS

# A run can be resumed once its checkpoint folder holds this file.
LEDGER = "ledger.safetensors"


@dataclass(frozen=True)
class Workspace:
    """Where an unfinished run keeps its files."""

    root: Path

    @property
    def result(self) -> Path:
        """Becomes the result folder."""
        return self.root / "result"

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoint"

    @property
    def resumable(self) -> bool:
        return (self.checkpoint / LEDGER).exists()

    @property
    def run_id(self) -> str:
        """Sites keep their state under it, so a resumed run has the same one."""
        path = self.checkpoint / "run-id"
        if not path.exists():
            write_atomically(path, uuid.uuid4().hex.encode())
        return path.read_text()


def workspace_of(out: Path) -> Workspace:
    out = out.resolve()
    return Workspace(out.with_name(f"{out.name}.partial"))


def check_file_free(out: Path, *, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file with --out.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Name another file with --out, or add --overwrite.")


def check_free(out: Path, *, overwrite: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / METRICS).is_file():
        raise InputError(f"{out} exists and is not a fedretina result. Choose another --out.")
    if not overwrite:
        raise InputError(f"{out} already holds a result. Choose another --out, or add --overwrite.")


@contextmanager
def staged(out: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """A folder to fill, which becomes `out` if the block ends well."""
    with resumable(out, overwrite=overwrite) as workspace:
        yield workspace.result


@contextmanager
def resumable(out: Path, *, overwrite: bool = False, resume: bool = False) -> Iterator[Workspace]:
    """Like `staged`, but a checkpoint outlives a failure, in a folder beside `out`."""
    out, workspace = out.resolve(), workspace_of(out)
    check_free(out, overwrite=overwrite)
    with _claimed(workspace.root):
        if workspace.resumable and not (resume or overwrite):
            raise InputError(
                f"{workspace.root} holds an unfinished run. Add --resume to go on with it, or "
                "--overwrite to start again."
            )
        if not (resume and workspace.resumable):
            shutil.rmtree(workspace.checkpoint, ignore_errors=True)
        finished = False
        try:
            shutil.rmtree(workspace.result, ignore_errors=True)
            workspace.result.mkdir()
            yield workspace
            check_free(out, overwrite=overwrite)
            if out.exists():
                out.rename(workspace.root / "replaced")
            workspace.result.rename(out)
            finished = True
        finally:
            if finished or not workspace.resumable:
                shutil.rmtree(workspace.root)


@contextmanager
def _claimed(work: Path) -> Iterator[None]:
    lock = FileLock(work / "lock", blocking=False)
    try:
        if work.exists() and {p.name for p in work.iterdir()} - {"lock", "result", "checkpoint"}:
            raise InputError(f"{work} is in the way. Move it, or choose another --out.")
        work.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {work}. Choose another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {work.parent}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
