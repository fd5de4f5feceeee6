"""The one way from a user's folder to a manifest."""

from dataclasses import replace
from pathlib import Path

from fedretina.data.files import identify, image_files
from fedretina.data.folders import Labelled, from_class_folders
from fedretina.data.labels import LabelReader
from fedretina.data.manifest import Manifest
from fedretina.data.splits import split_up
from fedretina.errors import DataError
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling, Splitting


def read_manifest(root: Path, reading: Reading, splitting: Splitting) -> Manifest:
    """The folder's images, split for training."""
    return _manifest(_labelled(root, reading, splitting), splitting)


def read_test_images(root: Path, reading: Reading, labelling: Labelling) -> Manifest:
    """The folder's test split or, if it has none, all of its images."""
    images = _labelled(root, reading, labelling)
    tested = _test_part(images)
    return _manifest(tested, Splitting(task=labelling.task, classes=labelling.classes))


def _test_part(images: list[Labelled]) -> list[Labelled]:
    tested = [image for image in images if image.split == "test"]
    return tested or [replace(image, split="test") for image in images]


def _labelled(root: Path, reading: Reading, labelling: Labelling) -> list[Labelled]:
    labels = LabelReader(labelling, reading.label_map)
    images = from_class_folders(root, image_files(root), labels)
    if reading.test:
        tested = _test_part(from_class_folders(reading.test, image_files(reading.test), labels))
        taken = {image.path for image in tested}
        images = [i for i in images if i.split != "test" and i.path not in taken] + tested
    if not images:
        raise DataError(f"--label-map leaves out every image in {root}.")
    return images


def _manifest(images: list[Labelled], splitting: Splitting) -> Manifest:
    pictures = identify([image.path for image in images])
    return split_up(list(zip(pictures, images, strict=True)), splitting)
