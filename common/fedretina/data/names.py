"""Finds the file that a table's row means, however the row spells its name."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from fedretina.data.files import IMAGE_SUFFIXES


def files_named(names: Sequence[str], files: Sequence[Path]) -> list[Sequence[Path]]:
    """The files that each name fits, whatever its letter case, slashes and extension.

    Folders in the names count as far up as any name agrees with a file. So a path from another
    computer still fits, and a row whose file is missing never takes a namesake's.
    """
    wanted = [_key(name) for name in names]
    present = [_key(str(file)) for file in files]
    matches: list[Sequence[Path]] = [()] * len(names)
    depth = 1
    while deep := [at for at, key in enumerate(wanted) if key.count("/") >= depth - 1]:
        index: dict[str, list[Path]] = {}
        for key, file in zip(present, files, strict=True):
            index.setdefault(_tail(key, depth), []).append(file)
        found = [index.get(_tail(wanted[at], depth), ()) for at in deep]
        if not any(found):
            break
        for at, fitting in zip(deep, found, strict=True):
            matches[at] = fitting
        depth += 1
    return [_same_extension(name, fitting) for name, fitting in zip(names, matches, strict=True)]


def _key(name: str) -> str:
    if not name.isascii():
        # Under a locale other than UTF-8, a file's name arrives with its bytes escaped.
        name = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
        name = unicodedata.normalize("NFKC", name)
    parts = name.casefold().replace("\\", "/").split("/")
    path = "/".join(part for part in parts if part not in ("", ".", ".."))
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    return stem if suffix in IMAGE_SUFFIXES else path


def _tail(key: str, depth: int) -> str:
    return "/".join(key.rsplit("/", depth)[-depth:])


def _same_extension(name: str, files: Sequence[Path]) -> Sequence[Path]:
    """Tells `a.png` from `a.jpg`. More files than extensions stay ambiguous in any case."""
    if not 1 < len(files) <= len(IMAGE_SUFFIXES):
        return files
    return [f for f in files if f.suffix and name.lower().endswith(f.suffix.lower())] or files
