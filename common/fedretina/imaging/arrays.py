"""The arrays of an .npz file. It is compressed as a whole, so each is unpacked into the cache."""

import hashlib
import shutil
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock
from numpy.lib import format as npy

from fedretina.core.records import Array
from fedretina.core.storage import cache_root, replacing
from fedretina.imaging.picture import UnreadableImageError, check_limits


@lru_cache(maxsize=16)
def images_in(file: str, digest: str, name: str) -> Array:
    """Mapped into memory, since OCTMNIST at 224 pixels takes 5.5 GB."""
    unpacked = cache_root() / "unpacked" / f"{digest}-{name}.npy"
    unpacked.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(unpacked.with_suffix(".lock")):
        if not unpacked.exists():
            _unpack(Path(file), digest, name, unpacked)
    return np.asarray(np.load(unpacked, mmap_mode="r"))


def _unpack(file: Path, digest: str, name: str, unpacked: Path) -> None:
    with file.open("rb") as opened:
        if hashlib.file_digest(opened, "sha256").hexdigest() != digest:
            raise UnreadableImageError("it changed while the run was reading it")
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
