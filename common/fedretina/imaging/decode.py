"""From a picture's file to 8-bit pixels: height × width if grey, else height × width × RGB."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fedretina.core.records import Array
from fedretina.imaging import raster
from fedretina.imaging.arrays import images_in
from fedretina.imaging.depth import Extremes, Samples, to_8_bits
from fedretina.imaging.picture import Part, Picture, UnreadableImageError, as_unreadable

DICOM_START_BYTES = 132


def read_pixels(picture: Picture, at_least: int | None = None, *, brighten: bool = False) -> Array:
    """With `at_least`, a JPEG may come smaller, but with a shorter side of at least that.

    `brighten` is for B-scans: one that was exported dim is scaled to reach white.
    """
    with as_unreadable():
        if picture.part:
            return _grey_if_colourless(_read_part(picture.part, at_least, brighten))
        content = Path(picture.path).read_bytes()
        _check_unchanged(hashlib.sha256(content).hexdigest(), picture.digest)
        samples = _decode(io.BytesIO(content), 0, at_least)
        return _grey_if_colourless(to_8_bits(samples, brighten=brighten))


def is_dicom(start: bytes) -> bool:
    """By its mark or, in an old file without a preamble, by a first element of group 0008."""
    return start[128:DICOM_START_BYTES] == b"DICM" or (start[:2], start[3:4]) == (b"\x08\0", b"\0")


def _read_part(part: Part, at_least: int | None, brighten: bool) -> Array:
    if part.array:
        return np.array(images_in(part.file, part.file_digest, part.array)[part.index], order="C")
    path = Path(part.file)
    state = path.stat()
    now = _digest(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    _check_unchanged(now, part.file_digest)
    with path.open("rb") as file:
        samples = _decode(file, part.index, at_least)
    of_volume = partial(_extremes, path, now, samples.values.dtype.name)
    return to_8_bits(samples, brighten=brighten, of_volume=of_volume)


@lru_cache(maxsize=1024)
def _extremes(path: Path, _digest: str, dtype: str) -> Extremes:
    """Over a volume's frames, chosen or not. A damaged one is reported when it is itself read."""
    found: list[float] = []
    with path.open("rb") as file:
        for frame in _frames(file):
            with suppress(UnreadableImageError), as_unreadable():
                samples = _decode(file, frame, None)
                # A TIFF's pages may differ in depth.
                if samples.values.dtype.name == dtype:
                    found += samples.extremes()
    return min(found), max(found)


@lru_cache(maxsize=1024)
def _digest(path: Path, *_state: int) -> str:
    """Once for a volume as it stands, not once for each of its frames."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _check_unchanged(now: str, listed: str) -> None:
    # Results are cached under the digest, so they must come from the content that it names.
    if now != listed:
        raise UnreadableImageError("it changed while the run was reading it")


def _holds_dicom(file: BinaryIO) -> bool:
    file.seek(0)
    start = file.read(DICOM_START_BYTES)
    file.seek(0)
    return is_dicom(start)


def _frames(file: BinaryIO) -> Sequence[int]:
    if _holds_dicom(file):
        from fedretina.imaging import dicom

        return range(dicom.frame_count(dicom.read_header(file)))
    return raster.pages_of(raster.open_image(file))


def _decode(file: BinaryIO, frame: int, at_least: int | None) -> Samples:
    if _holds_dicom(file):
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
