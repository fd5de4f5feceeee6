"""The one way from a user's folder to a manifest."""

from dataclasses import replace
from pathlib import Path

from fedretina.data.files import identify
from fedretina.data.labels import LabelReader
from fedretina.data.layout import Layout, as_test_set, read_layout
from fedretina.data.manifest import Manifest
from fedretina.data.splits import split_up
from fedretina.errors import DataError
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling, Splitting


def read_manifest(root: Path, reading: Reading, splitting: Splitting) -> Manifest:
    """The folder's images, split for training."""
    return _manifest(_layout(root, reading, splitting), splitting)


def read_test_images(root: Path, reading: Reading, labelling: Labelling) -> Manifest:
    """The folder's test split or, if it has none, all of its images."""
    layout = _layout(root, reading, labelling)
    tested = replace(layout, images=as_test_set(layout.images))
    return _manifest(tested, Splitting(task=labelling.task, classes=labelling.classes))


def _layout(root: Path, reading: Reading, labelling: Labelling) -> Layout:
    layout = read_layout(root, reading, LabelReader(labelling, reading.label_map))
    if not layout.images:
        raise DataError(f"Every image in {root} is ungraded, or left out by --label-map.")
    return layout


def _manifest(layout: Layout, splitting: Splitting) -> Manifest:
    pictures = identify([image.path for image in layout.images])
    images = list(zip(pictures, layout.images, strict=True))
    manifest = split_up(images, splitting, [finding.note for finding in layout.findings])
    return manifest.replace(details=tuple(d for f in layout.findings for d in f.details))
