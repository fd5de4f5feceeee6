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

import numpy as np
from filelock import FileLock

from fedretina.records import Array
from fedretina.storage import write_atomically

KEY_BYTES = 32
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

    def select(self, positions: Array) -> "Rows":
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
        seen, positions = set(self._stored_keys()), []
        for position, key in enumerate(keys):
            if key not in seen:
                seen.add(key)
                positions.append(position)
        return positions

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
        stored = self._stored_keys()
        layout = json.loads(self._layout.read_text())
        values = np.memmap(
            self._values, layout["dtype"], "r", shape=(len(stored), *layout["shape"])
        )
        # Two writers may have added the same key. Its first row wins, so a result never changes.
        number = dict(zip(reversed(stored), range(len(stored) - 1, -1, -1), strict=True))
        return Rows(np.asarray(values), np.array([number[key] for key in keys], np.intp))

    def _count(self) -> int:
        return self._keys.stat().st_size // KEY_BYTES if self._keys.exists() else 0

    def _stored_keys(self) -> list[bytes]:
        if not (count := self._count()):
            return []
        keys: list[bytes] = np.fromfile(self._keys, f"V{KEY_BYTES}", count).tolist()
        return keys


def _write_at(path: Path, offset: int, content: bytes) -> None:
    path.touch()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
