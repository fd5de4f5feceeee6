"""Equally shaped rows on disk, found by key, and read through a memory map.

Rows are only ever appended, under a lock, and a row's key is written after its values have
reached the disk. So readers need no lock, and a killed writer leaves only a tail without a
key, which the next writer overwrites.
"""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fedretina.core.records import Array
from fedretina.core.storage import write_atomically

KEY_BYTES = 32
_KEY = f"S{KEY_BYTES}"
_ABSENT = np.iinfo(np.intp).max
_CHUNK_KEYS = 2**16
_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Rows:
    """Some rows of a large array, copied into memory only a piece at a time."""

    values: Array
    numbers: Array

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def take(self, positions: Array | slice) -> Array:
        return np.asarray(self.values[self.numbers[positions]])

    def select(self, positions: Array | slice) -> "Rows":
        return Rows(self.values, self.numbers[positions])

    def last_columns(self, width: int) -> "Rows":
        return Rows(self.values[:, -width:], self.numbers)

    def chunks(self) -> Iterator[tuple[slice, Array]]:
        """The rows in float64, in which every sum over images is taken."""
        for start in range(0, len(self), _CHUNK_ROWS):
            part = slice(start, start + _CHUNK_ROWS)
            yield part, self.take(part).astype(np.float64)


class RowStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._keys, self._values = folder / "keys.bin", folder / "values.bin"
        self._layout = folder / "layout.json"

    def missing(self, keys: Sequence[bytes]) -> list[int]:
        """The position of the first of each key that has no row yet."""
        absent = np.flatnonzero(self._find(keys) == _ABSENT)
        return sorted({keys[position]: int(position) for position in absent[::-1]}.values())

    def append(self, keys: Sequence[bytes], rows: Array) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / "lock"):
            if not self._layout.exists():
                layout = {"dtype": rows.dtype.str, "shape": rows.shape[1:]}
                write_atomically(self._layout, json.dumps(layout).encode())
            count = self._count()
            _write_at(self._values, count * rows[0].nbytes, rows.tobytes())
            _write_at(self._keys, count * KEY_BYTES, b"".join(keys))

    def rows(self, keys: Sequence[bytes]) -> Rows:
        numbers, (kind, shape) = self._numbers(keys), self._row_layout()
        values = np.memmap(self._values, kind, "r", shape=(self._count(), *shape))
        return Rows(np.asarray(values), numbers)

    def copy_out(self, keys: Sequence[bytes], width: int, path: Path) -> None:
        """Writes the last `width` values of these rows side by side, and maps nothing to do so."""
        numbers, (kind, (columns,)) = self._numbers(keys), self._row_layout()
        size, starts = width * kind.itemsize, ((numbers + 1) * columns - width) * kind.itemsize
        with self._values.open("rb") as source, path.open("wb", buffering=2**20) as copy:
            copy.writelines(os.pread(source.fileno(), size, start) for start in starts.tolist())

    def _row_layout(self) -> tuple[np.dtype[Any], list[int]]:
        layout = json.loads(self._layout.read_text())
        return np.dtype(layout["dtype"]), layout["shape"]

    def _count(self) -> int:
        return self._keys.stat().st_size // KEY_BYTES if self._keys.exists() else 0

    def _numbers(self, keys: Sequence[bytes]) -> Array:
        if ((numbers := self._find(keys)) == _ABSENT).any():
            raise KeyError(f"{self._folder} lacks rows that were in it. Was it deleted meanwhile?")
        return numbers

    def _find(self, keys: Sequence[bytes]) -> Array:
        """Each key's row. The store's keys pass by in pieces, since they may be very many."""
        wanted, index = np.unique(np.array(keys, _KEY), return_inverse=True)
        numbers, count = np.full(len(wanted), _ABSENT), self._count() if keys else 0
        for start in range(0, count, _CHUNK_KEYS):
            stored = np.fromfile(
                self._keys, _KEY, min(_CHUNK_KEYS, count - start), offset=start * KEY_BYTES
            )
            nearest = np.searchsorted(wanted, stored).clip(max=len(wanted) - 1)
            hits = np.flatnonzero(wanted[nearest] == stored)
            # Two writers may have added one key. Its first row wins, so a result never changes.
            np.minimum.at(numbers, nearest[hits], start + hits)
        return np.asarray(numbers[index])


def _write_at(path: Path, offset: int, content: bytes) -> None:
    path.touch()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
