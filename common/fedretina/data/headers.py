"""What each image file holds, as far as its bytes and its header tell without decoding it."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from fedretina.core.machine import usable_cores
from fedretina.core.progress import Progress, silent
from fedretina.data.contents import Content, content_of
from fedretina.data.manifest import Columns
from fedretina.imaging import raster
from fedretina.imaging.decode import is_dicom
from fedretina.imaging.picture import (
    MOST_MEGAPIXELS,
    SYNTHETIC_MARK,
    Part,
    Picture,
    UnreadableImageError,
    as_unreadable,
)

if TYPE_CHECKING:
    from pydicom import Dataset

# A JPEG spends at least a bit on every 8 × 8 pixels, so a shorter one is within the limit.
_SMALL_JPEG_BYTES = MOST_MEGAPIXELS * 10**6 // 64 // 8
_MARK_WITHIN_BYTES = 1024
_MOST_PER_TASK = 256
_TASKS_AT_LEAST = 64
# De-identifying software writes one of these into every file.
_NOBODY = re.compile(r"|0+|anon(ymous|ymi[sz]ed)?|unknown|none|n/?a|removed", re.IGNORECASE)
_PER_YEAR = {"D": 365, "W": 52, "M": 12, "Y": 1}

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class ImageFile:
    """A file with a problem has one picture, so that it can be named."""

    pictures: tuple[Picture, ...]
    # Width and height, if the header was read.
    size: tuple[int, int] | None = None
    # What a DICOM header says about the patient and the device.
    patient: str | None = None
    columns: Columns = ()
    problem: UnreadableImageError | None = None
    # What a DICOM header says about the picture.
    content: Content | None = None
    series: str = ""
    instance: int = 0
    # If the file is one frame of a volume: which, from 0, and of how many.
    place: tuple[int, int] | None = None

    @property
    def starts_volume(self) -> bool:
        return self.place[0] == 0 if self.place else len(self.pictures) > 1

    def with_frames(self, frames: str | None) -> "ImageFile":
        """A file that is one frame of a volume may be left with no picture."""
        if frames in (None, "all") or not self.pictures[0].volume:
            return self
        count = int(str(frames).removeprefix("central:"))
        start, total = self.place or (0, len(self.pictures))
        first = max((total - count) // 2, 0)
        chosen = (p for n, p in enumerate(self.pictures, start) if first <= n < first + count)
        return replace(self, pictures=tuple(chosen))


def read_headers(
    paths: Sequence[Path], progress: Progress = silent, *, sizes: bool = False
) -> list[ImageFile]:
    return list(
        on_every_core(lambda path: _read_header(path, sizes), paths, "Listing files", progress)
    )


def on_every_core(
    work: Callable[[Item], Result], items: Sequence[Item], stage: str, progress: Progress
) -> Iterator[Result]:
    step = min(len(items) // _TASKS_AT_LEAST + 1, _MOST_PER_TASK)
    starts = range(0, len(items), step)
    pool = ThreadPoolExecutor(usable_cores())
    try:
        batches = pool.map(lambda start: list(map(work, items[start : start + step])), starts)
        for start, batch in zip(starts, batches, strict=True):
            progress(stage, start + len(batch), len(items))
            yield from batch
    finally:
        pool.shutdown(cancel_futures=True)


def _read_header(path: Path, sizes: bool) -> ImageFile:
    whole = None
    try:
        with as_unreadable(), path.open("rb") as file:
            start = file.read(_SMALL_JPEG_BYTES)
            digest = hashlib.sha256(start)
            while rest := file.read(_SMALL_JPEG_BYTES):
                digest.update(rest)
            synthetic = SYNTHETIC_MARK in start[:_MARK_WITHIN_BYTES]
            whole = Picture(str(path), digest.hexdigest(), synthetic)
            # Opening the header would take longer than all of the above.
            if start.startswith(b"\xff\xd8") and len(start) < _SMALL_JPEG_BYTES and not sizes:
                return ImageFile((whole,))
            file.seek(0)
            return _dicom(file, whole) if is_dicom(start) else _raster(file, whole)
    except UnreadableImageError as error:
        named = whole or Picture(str(path), hashlib.sha256(bytes(path)).hexdigest())
        # A new one, since the raised one keeps every frame of its traceback alive.
        return ImageFile((named,), problem=type(error)(str(error)))


def _raster(file: BufferedReader, whole: Picture) -> ImageFile:
    image = raster.open_image(file)
    size = image.size
    return ImageFile(_frames(whole, raster.pages_of(image)), size)


def _dicom(file: BufferedReader, whole: Picture) -> ImageFile:
    from fedretina.imaging import dicom

    header = dicom.read_header(file)
    if not dicom.syntax_of(header).is_deflated:
        whole = replace(whole, likeness=hashlib.file_digest(file, "sha256").hexdigest())
    frames = _frames(whole, range(dicom.frame_count(header)))
    name = _text(header, "PatientID")
    patient = None if _NOBODY.fullmatch(name) else name
    number = re.match(r"[+-]?[0-9]{1,12}", _text(header, "InstanceNumber"))
    return ImageFile(
        frames,
        (header.Columns, header.Rows),
        patient,
        _columns(header),
        content=content_of(header),
        series=_text(header, "SeriesInstanceUID"),
        instance=int(number[0]) if number else 0,
    )


def _frames(whole: Picture, indices: Sequence[int]) -> tuple[Picture, ...]:
    if list(indices) == [0]:
        return (whole,)
    likeness = whole.likeness or whole.digest
    parts = (Part(whole.path, whole.digest, index) for index in indices)
    return tuple(
        Picture(f"{p.file}#{p.index + 1}", p.digest(), whole.synthetic, p, f"{likeness}#{p.index}")
        for p in parts
    )


def _columns(header: "Dataset") -> Columns:
    """In the form of a label table's further columns."""
    cells = {
        "camera": f"{_text(header, 'Manufacturer')} {_text(header, 'ManufacturerModelName')}",
        "sex": _text(header, "PatientSex"),
        "age": _age(header),
        "eye": _text(header, "ImageLaterality") or _text(header, "Laterality"),
    }
    return tuple((name, cell.strip()) for name, cell in cells.items() if cell.strip())


def _age(header: "Dataset") -> str:
    """In whole years."""
    if given := re.fullmatch(r"([0-9]{1,3})([DWMY]?)", _text(header, "PatientAge")):
        return str(int(given[1]) // _PER_YEAR[given[2] or "Y"])
    born, seen = _text(header, "PatientBirthDate"), _text(header, "StudyDate")
    if re.fullmatch(r"[0-9]{8} [0-9]{8}", f"{born} {seen}") and born <= seen:
        return str((int(seen) - int(born)) // 10_000)
    return ""


def _text(header: "Dataset", keyword: str) -> str:
    return str(header.get(keyword) or "").strip()
