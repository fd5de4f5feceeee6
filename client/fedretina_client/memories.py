"""A site's optimiser state between rounds, on disk, since each message may meet a new process.

The coordinator says which round's memory to train on from. So a round that it never received,
or forgot in a crash, leaves no trace.
"""

from pathlib import Path

from fedretina.core.records import pack, unpack
from fedretina.core.storage import write_atomically
from fedretina.learning.local import Memory


def recall(folder: Path, number: int) -> Memory:
    return unpack(Memory, _path(folder, number).read_bytes()) if number else Memory()


def remember(folder: Path, number: int, memory: Memory, *, keep: int) -> None:
    write_atomically(_path(folder, number), pack(memory))
    forget(folder, but=(number, keep))


def forget(folder: Path, but: tuple[int, ...] = ()) -> None:
    for path in set(folder.glob("memory-*")) - {_path(folder, number) for number in but}:
        path.unlink()


def _path(folder: Path, number: int) -> Path:
    return folder / f"memory-{number}.safetensors"
