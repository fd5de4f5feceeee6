"""MedMNIST's .npz files: an array of images and one of labels for each split."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedretina.data.contents import Contents
from fedretina.data.folders import Labelled
from fedretina.data.labels import LabelReader
from fedretina.data.manifest import SPLITS, Part, Picture, Split
from fedretina.errors import DataError
from fedretina.imaging.arrays import images_in
from fedretina.imaging.unreadable import UnreadableImageError, as_unreadable

_OCT_CLASSES = {0: "CNV", 1: "DME", 2: "DRUSEN", 3: "NORMAL"}


def pictures_in(path: Path) -> dict[Split, list[Contents]]:
    with _refusing(path):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        with np.load(path) as archive:
            splits = [split for split in SPLITS if f"{split}_images" in archive]
        found = {split: list(_pictures(str(path), digest, f"{split}_images")) for split in splits}
        if not any(found.values()):
            raise UnreadableImageError("it has no train_images, val_images or test_images")
        return found


def read_archive(path: Path, labels: LabelReader) -> list[tuple[Contents, Labelled]]:
    images = []
    for split, files in pictures_in(path).items():
        numbers = _label_numbers(path, split, len(files))
        names = _OCT_CLASSES if files and _holds_oct(path, files[0].pictures[0]) else {}
        told = {}
        for number in sorted(set(numbers)):
            name = names.get(number, str(number))
            if (label := labels.number(name, f"{path}, {split}_labels")) is not None:
                told[number] = Labelled(path, label, None, split, name)
        images += [(file, told[n]) for file, n in zip(files, numbers, strict=True) if n in told]
    return images


def _pictures(file: str, digest: str, array: str) -> Iterator[Contents]:
    images = images_in(file, digest, array)
    size = images.shape[2], images.shape[1]
    for index, pixels in enumerate(images):
        part, likeness = Part(file, digest, index, array), hashlib.sha256(pixels.tobytes())
        picture = Picture(
            f"{file}#{array}/{index}", part.digest(), False, part, likeness.hexdigest()
        )
        yield Contents((picture,), size)


def _label_numbers(path: Path, split: Split, count: int) -> list[int]:
    name = f"{split}_labels"
    with _refusing(path), np.load(path) as archive:
        if name not in archive:
            raise UnreadableImageError(f"it has no {name}")
        numbers = archive[name]
        if numbers.shape not in ((count,), (count, 1)) or (numbers % 1).any():
            raise UnreadableImageError(f"{name} is not one whole number for each of {count} images")
        return [int(number) for number in numbers.ravel()]


def _holds_oct(path: Path, first: Picture) -> bool:
    """The file names no classes. Its own name tells, or else that OCT is grey."""
    name = path.stem.lower().replace("medmnist", "")
    if "mnist" in name:
        return "oct" in name
    part = first.part
    return bool(part and images_in(part.file, part.file_digest, part.array).shape[3:] != (3,))


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        with as_unreadable():
            yield
    except UnreadableImageError as error:
        raise DataError(
            f"{path} cannot be read as a MedMNIST file: {error}. Give a folder of images, or a "
            "file from `fedretina fetch data`."
        ) from None
