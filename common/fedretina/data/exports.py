"""Sorts out a device's DICOM export: sets other pictures aside, and joins a series' frames."""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedretina.data.headers import ImageFile
from fedretina.imaging.picture import OtherKindError
from fedretina.settings.pipeline import Modality


def sorted_out(
    files: Sequence[ImageFile], modality: Modality, labels: Sequence[Hashable] = ()
) -> dict[int, ImageFile]:
    """Every file, by its position in `files`. A series' files follow each other in its order.

    A series whose files differ in their `labels` was graded frame by frame, and is no volume.
    """
    result = dict(enumerate(_of_one_kind(files, modality)))
    # A series of photographs is of several fields or of both eyes.
    if modality != "oct":
        return result
    first: dict[int, tuple[int, int]] = {}
    for series in _series(result):
        if len(series) > 1 and (not labels or len({labels[n] for n in series}) == 1):
            result.update(zip(series, _joined([result[n] for n in series]), strict=True))
            start = min(series)
            first |= {n: (start, place) for place, n in enumerate(series)}
    return {n: result[n] for n in sorted(result, key=lambda n: first.get(n, (n, 0)))}


def _of_one_kind(files: Sequence[ImageFile], modality: Modality) -> Iterator[ImageFile]:
    certain = {
        _owner(file)
        for file in files
        if file.content and not file.content.vague and modality in file.content.modalities
    }
    for file in files:
        content = file.content
        if content and (why := content.misfit(modality, beside_certain=_owner(file) in certain)):
            first = file.pictures[0]
            whole = replace(first, path=first.volume or first.path, part=None)
            yield replace(file, pictures=(whole,), problem=OtherKindError(why))
        else:
            yield file


def _owner(file: ImageFile) -> str | Path:
    return file.patient or _folder(file)


def _folder(file: ImageFile) -> Path:
    return Path(file.pictures[0].path).parent


def _series(files: dict[int, ImageFile]) -> Iterator[list[int]]:
    frames = (n for n, f in files.items() if f.series and not f.problem and len(f.pictures) == 1)
    # De-identifying software may give one series to everybody.
    for group in _grouped(frames, lambda n: (files[n].series, files[n].patient, files[n].columns)):
        group.sort(key=lambda n: (files[n].instance, _in_counting_order(files[n])))
        if len({files[n].instance for n in group}) == len(group):
            yield group
        else:
            # The series was exported twice, or its files are not numbered.
            yield from _grouped(group, lambda n: _folder(files[n]))


def _grouped(numbers: Iterable[int], key: Callable[[int], Hashable]) -> Iterable[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for number in numbers:
        groups.setdefault(key(number), []).append(number)
    return groups.values()


def _in_counting_order(file: ImageFile) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.pictures[0].path)


def _joined(files: Sequence[ImageFile]) -> Iterator[ImageFile]:
    pictures = [file.pictures[0] for file in files]
    whole = hashlib.sha256("".join(p.likeness or p.digest for p in pictures).encode()).hexdigest()
    for place, (file, picture) in enumerate(zip(files, pictures, strict=True)):
        # Where nothing names the patient, a shared likeness keeps the frames in one split.
        likeness = picture.likeness if file.patient else f"{whole}#{picture.likeness or place}"
        frame = replace(picture, series=pictures[0].path, likeness=likeness)
        yield replace(file, pictures=(frame,), place=(place, len(files)))
