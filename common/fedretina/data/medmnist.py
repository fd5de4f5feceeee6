"""MedMNIST's .npz files, with an array of images and one of labels for each split."""

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fedretina.core.errors import DataError, InputError, RunError, examples
from fedretina.data.annotations import AnnotatedFile, Annotation
from fedretina.data.files import Listing
from fedretina.data.headers import ImageFile
from fedretina.data.labels import LabelReader
from fedretina.data.manifest import SPLITS, Split
from fedretina.imaging.arrays import images_in
from fedretina.imaging.picture import Part, Picture, UnreadableImageError, as_unreadable
from fedretina.settings.fields import flag
from fedretina.settings.reading import Reading

_OCT_CLASSES = {0: "CNV", 1: "DME", 2: "DRUSEN", 3: "NORMAL"}


def pictures_in(path: Path) -> dict[Split, list[ImageFile]]:
    with _refusing(path):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        with np.load(path) as archive:
            splits = [split for split in SPLITS if f"{split}_images" in archive]
        found = {split: list(_pictures(str(path), digest, f"{split}_images")) for split in splits}
        if not any(found.values()):
            raise UnreadableImageError("it has no train_images, val_images or test_images")
        return found


def read_archive(
    listing: Listing, reading: Reading, labels: LabelReader
) -> tuple[list[AnnotatedFile], int]:
    """The labelled images, and the number of all."""
    path, *others = listing.archives
    if others:
        raise DataError(f"{listing.root} holds {examples(listing.archives)}. Give one of them.")
    for option in ("test", "labels", "test_labels", "patient_pattern"):
        if getattr(reading, option):
            raise DataError(
                f"{flag(option)} is for folders of images, and {path} is a MedMNIST file with "
                "its own labels and splits. Leave the option out."
            )
    images, found = [], pictures_in(path)
    for split, files in found.items():
        numbers = _label_numbers(path, split, len(files))
        names = _OCT_CLASSES if files and _holds_oct(path, files[0].pictures[0]) else {}
        kept = {}
        for number in sorted(set(numbers)):
            name = names.get(number, str(number))
            if (label := labels.number(name, f"{path}, {split}_labels")) is not None:
                kept[number] = Annotation(path, label, None, split, name)
        images += [(file, kept[n]) for file, n in zip(files, numbers, strict=True) if n in kept]
    return images, sum(map(len, found.values()))


def _pictures(file: str, digest: str, array: str) -> Iterator[ImageFile]:
    images = images_in(file, digest, array)
    size = images.shape[2], images.shape[1]
    for index, pixels in enumerate(images):
        part, likeness = Part(file, digest, index, array), hashlib.sha256(pixels.tobytes())
        picture = Picture(
            f"{file}#{array}/{index}", part.digest(), False, part, likeness.hexdigest()
        )
        yield ImageFile((picture,), size)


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


# Each set's task.
DATA_SETS = {"octmnist": "oct", "retinamnist": "dr"}
SIZES = (28, 64, 128, 224)


def download(name: str, size: int, out: Path) -> str:
    """Returns the licence that the package gives for the set."""
    if name not in DATA_SETS:
        raise InputError(f"There is no data set {name!r}: choose {' or '.join(DATA_SETS)}.")
    if size not in SIZES:
        raise InputError(f"--size cannot be {size}: choose one of {', '.join(map(str, SIZES))}.")
    try:
        import medmnist  # type: ignore[import-untyped]
    except ImportError:
        raise InputError("Downloading needs the medmnist package: pip install medmnist") from None
    about, ending = medmnist.INFO[name], "" if size == SIZES[0] else f"_{size}"
    out.parent.mkdir(parents=True, exist_ok=True)
    # Beside the result, so that a finished download is only renamed.
    with tempfile.TemporaryDirectory(prefix=".fedretina-", dir=out.parent) as folder:
        try:
            # The package also loads one split into memory, so it is asked for a small one.
            getattr(medmnist, about["python_class"])("test", download=True, root=folder, size=size)
        except RuntimeError as error:
            # The package turns everything into this error, even Ctrl-C.
            if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
                raise error.__context__ from None
            raise RunError(
                f"{name} could not be downloaded ({error.__context__}). Download "
                f"{about['url' + ending]} on a machine with internet, and give that file as DATA."
            ) from None
        Path(folder, f"{name}{ending}.npz").replace(out)
    return str(about["license"])
