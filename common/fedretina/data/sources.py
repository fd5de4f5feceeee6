"""The labelled files of a data set, whether it is a folder or a MedMNIST file."""

from dataclasses import dataclass
from pathlib import Path

from fedretina.core.errors import DataError, examples
from fedretina.core.progress import Progress
from fedretina.data.contents import Contents, survey
from fedretina.data.files import Listing, list_folder, list_path
from fedretina.data.folders import Labelled
from fedretina.data.labels import LabelReader
from fedretina.data.layout import read_layout
from fedretina.data.manifest import Finding, column_key
from fedretina.data.medmnist import read_archive
from fedretina.data.patients import find_eye, find_patients
from fedretina.settings.fields import flag
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling

LabelledFile = tuple[Contents, Labelled]


@dataclass(frozen=True)
class Source:
    files: list[LabelledFile]
    findings: list[Finding]
    # The vendors' files that --skip-unreadable lets pass, with the reason.
    refused: dict[str, str]


def read_source(
    root: Path, reading: Reading, labelling: Labelling, progress: Progress, *, sizes: bool = False
) -> Source:
    labels = LabelReader(labelling, reading.label_map)
    listing = list_path(root, skip_unreadable=reading.skip_unreadable)
    if listing.archives and not listing.images:
        source = Source(read_archive(_only_archive(listing, reading), labels), [], {})
    elif root.is_dir():
        source = _folder(listing, reading, labels, progress, sizes)
    else:
        raise DataError(f"{root} is not a folder. Give the folder that holds the images.")
    if not source.files:
        raise DataError(f"Every image in {root} is ungraded, or left out by --label-map.")
    return source


def _only_archive(listing: Listing, reading: Reading) -> Path:
    first, *others = listing.archives
    if others:
        raise DataError(f"{listing.root} holds {examples(listing.archives)}. Give one of them.")
    for option in ("test", "labels", "test_labels", "patient_pattern"):
        if getattr(reading, option):
            raise DataError(
                f"{flag(option)} is for folders of images, and {first} is a MedMNIST file with "
                "its own labels and splits. Leave the option out."
            )
    return first


def _folder(
    listing: Listing, reading: Reading, labels: LabelReader, progress: Progress, sizes: bool
) -> Source:
    listings, test = [listing], None
    if reading.test:
        test = list_folder(reading.test, skip_unreadable=reading.skip_unreadable)
        if not test.images:
            raise DataError(f"{test.root} holds no image files. --test takes a folder of them.")
        listings.append(test)
    layout = read_layout(listing, test, reading, labels)
    contents = survey([image.path for image in layout.images], progress, sizes=sizes)
    files = list(zip(contents, layout.images, strict=True))
    if not files:
        return Source([], [], {})
    roots = [one.root for one in listings]
    patients, unfit = find_patients(files, reading.patient_pattern, roots)
    return Source(
        [_completed(*file, patient, roots) for file, patient in zip(files, patients, strict=True)],
        layout.findings + unfit,
        {path: reason for one in listings for path, reason in one.refused().items()},
    )


def _completed(
    file: Contents, told: Labelled, patient: str | None, roots: list[Path]
) -> LabelledFile:
    """The table's own columns take the place of the header's."""
    columns = told.columns
    if file.columns:
        given = {column_key(name) for name, _ in columns}
        columns += tuple(column for column in file.columns if column[0] not in given)
    eye = find_eye(told.path, roots, told.columns, file.columns)
    return file, Labelled(
        told.path, told.label, patient, told.split, told.given_label, columns, eye=eye
    )
