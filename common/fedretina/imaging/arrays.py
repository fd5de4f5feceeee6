"""The arrays of an .npz file. It is compressed as a whole, so each is unpacked into the cache."""

import hashlib
import shutil
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock
from numpy.lib import format as npy

from fedretina.core.records import Array
from fedretina.core.storage import cache_root, replacing
from fedretina.imaging.picture import UnreadableImageError, check_limits

_CHANGED = "it changed while the run was reading it"


def images_in(file: str, digest: str, name: str) -> Array:
    """Mapped into memory, since OCTMNIST at 224 pixels takes 5.5 GB."""
    unpacked = cache_root() / "unpacked" / f"{digest}-{name}.npy"
    if (images := _if_sound(file, name, unpacked)) is None:
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(unpacked.with_suffix(".lock")):
            if _if_sound(file, name, unpacked) is None:
                _unpack(Path(file), digest, name, unpacked)
        if (images := _if_sound(file, name, unpacked)) is None:
            raise UnreadableImageError(_CHANGED)
    return images


def _if_sound(file: str, name: str, unpacked: Path) -> Array | None:
    if not unpacked.exists():
        return None
    state = unpacked.stat()
    return _mapped(file, name, unpacked, state.st_ino, state.st_size, state.st_ctime_ns)


@lru_cache(maxsize=16)
def _mapped(file: str, name: str, unpacked: Path, *_state: int) -> Array | None:
    """The archive holds each array's checksum. A copy is read once as it stands, not per image."""
    checksum = 0
    with zipfile.ZipFile(file) as archive, unpacked.open("rb") as copy:
        while piece := copy.read(2**20):
            checksum = zlib.crc32(piece, checksum)
        if checksum != archive.getinfo(f"{name}.npy").CRC:
            return None
    return np.asarray(np.load(unpacked, mmap_mode="r"))


def _unpack(file: Path, digest: str, name: str, unpacked: Path) -> None:
    with file.open("rb") as opened:
        if hashlib.file_digest(opened, "sha256").hexdigest() != digest:
            raise UnreadableImageError(_CHANGED)
        with zipfile.ZipFile(opened) as archive, archive.open(f"{name}.npy") as packed:
            _check_header(packed, name)
            packed.seek(0)
            with replacing(unpacked) as temporary, temporary.open("wb") as copy:
                shutil.copyfileobj(packed, copy)


def _check_header(packed: IO[bytes], name: str) -> None:
    first_version = npy.read_magic(packed) == (1, 0)
    read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = read(packed)
    if dtype != np.uint8 or len(shape) < 3 or 0 in shape[1:] or shape[3:] not in ((), (1,), (3,)):
        raise UnreadableImageError(
            f"{name} is {dtype} of shape {shape}, not 8-bit images × height × width (× RGB)"
        )
    check_limits(shape[2], shape[1])
