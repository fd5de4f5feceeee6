"""From a picture's file to 8-bit pixels: height × width if grey, else height × width × RGB."""

import hashlib
import io
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fedretina.core.records import Array
from fedretina.imaging import raster
from fedretina.imaging.arrays import images_in
from fedretina.imaging.picture import Part, Picture, UnreadableImageError, as_unreadable

DICOM_START_BYTES = 132


def read_pixels(picture: Picture, at_least: int | None = None) -> Array:
    """With `at_least`, a JPEG may come smaller, but with a shorter side of at least that."""
    with as_unreadable():
        if picture.part:
            return _grey_if_colourless(_read_part(picture.part, at_least))
        content = Path(picture.path).read_bytes()
        _check_unchanged(hashlib.sha256(content).hexdigest(), picture.digest)
        return _grey_if_colourless(_decode(io.BytesIO(content), 0, at_least))


def is_dicom(start: bytes) -> bool:
    """By its mark or, in an old file without a preamble, by a first element of group 0008."""
    return start[128:DICOM_START_BYTES] == b"DICM" or (start[:2], start[3:4]) == (b"\x08\0", b"\0")


def _read_part(part: Part, at_least: int | None) -> Array:
    if part.array:
        return np.array(images_in(part.file, part.file_digest, part.array)[part.index], order="C")
    path = Path(part.file)
    state = path.stat()
    now = _digest(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    _check_unchanged(now, part.file_digest)
    with path.open("rb") as file:
        return _decode(file, part.index, at_least)


@lru_cache(maxsize=1024)
def _digest(path: Path, *_state: int) -> str:
    """Once for a volume as it stands, not once for each of its frames."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_unchanged(now: str, listed: str) -> None:
    # Results are cached under the digest, so they must come from the content that it names.
    if now != listed:
        raise UnreadableImageError("it changed while the run was reading it")


def _decode(file: BinaryIO, frame: int, at_least: int | None) -> Array:
    start = file.read(DICOM_START_BYTES)
    file.seek(0)
    if is_dicom(start):
        from fedretina.imaging import dicom

        return dicom.decode(file, frame, at_least)
    return raster.decode(file, frame, at_least)


def _grey_if_colourless(pixels: Array) -> Array:
    """A scan gives the same array whether it was saved as grey or as colour."""
    # The middle row settles it for a photograph, at no cost.
    if pixels.ndim == 3 and all(
        (rows == rows[..., :1]).all() for rows in (pixels[len(pixels) // 2], pixels)
    ):
        return np.ascontiguousarray(pixels[..., 0])
    return pixels
