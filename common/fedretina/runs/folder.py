"""A result folder appears whole or not at all, and replaces another only when asked to."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedretina.errors import InputError

_RESULT_FILES = ("metrics.json",)


def check_file_free(out: Path, *, overwrite: bool) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file with --out.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists. Name another file with --out, or add --overwrite.")


def check_free(out: Path, *, overwrite: bool) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not any((out / name).is_file() for name in _RESULT_FILES):
        raise InputError(f"{out} exists and is not a fedretina result. Choose another --out.")
    if not overwrite:
        raise InputError(f"{out} already holds a result. Choose another --out, or add --overwrite.")


@contextmanager
def staged(out: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """A folder to fill, which becomes `out` if the block ends well."""
    out = out.resolve()
    check_free(out, overwrite=overwrite)
    work = out.with_name(f"{out.name}.partial")
    with _claimed(work):
        result, replaced = work / "result", work / "replaced"
        try:
            shutil.rmtree(result, ignore_errors=True)
            result.mkdir()
            yield result
            check_free(out, overwrite=overwrite)
            if out.exists():
                out.rename(replaced)
            result.rename(out)
        finally:
            shutil.rmtree(work)


@contextmanager
def _claimed(work: Path) -> Iterator[None]:
    lock = FileLock(work / "lock", blocking=False)
    try:
        if work.exists() and {path.name for path in work.iterdir()} - {"lock", "result"}:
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
