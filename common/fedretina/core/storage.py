"""Where the cache lives, and how a file is written so that a kill never leaves half of it."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from fedretina.core.errors import RunError

CACHE_VARIABLE = "FEDRETINA_CACHE"
_NO_ROOM = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG})


class WriteError(RunError, OSError):
    """A file could not be written. Made like any OSError: number, reason and file name."""

    @property
    def no_room(self) -> bool:
        return self.errno in _NO_ROOM

    def __str__(self) -> str:
        remedy = "Make room on that disk" if self.no_room else "Check that it may be written"
        return f"Cannot write {self.filename}: {self.strerror}. {remedy}, and try again."


def cache_root() -> Path:
    chosen = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("fedretina")
    return Path(chosen).expanduser().absolute()


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Names `path` if the block fails to write. The system's own error names no file."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def standing_in(temporary: Path, path: Path) -> Iterator[None]:
    """A failure to write `temporary`, or a file below it, gets the name that the user knows."""
    try:
        yield
    except WriteError as error:
        if (failed := Path(error.filename)).is_relative_to(temporary):
            error.filename = str(path / failed.relative_to(temporary))
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once the block has written it."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    with standing_in(temporary, path), writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)
