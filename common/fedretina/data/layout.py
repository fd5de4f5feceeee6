"""Works out where a data set keeps its labels: in class folders, or in which tables."""

from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from fedretina.core.errors import DataError, examples
from fedretina.data.files import Listing
from fedretina.data.folders import Labelled, from_class_folders, in_class_folders, split_in_name
from fedretina.data.labels import LabelReader
from fedretina.data.listed import Table, from_tables
from fedretina.data.manifest import Finding, Split
from fedretina.data.tables import NoLabelsError, read_table
from fedretina.settings.reading import Reading

Placed = Mapping[Path, Split | None]

_LABEL_TABLES = ("labels.csv", "labels.tsv", "labels.xlsx")


@dataclass(frozen=True)
class Layout:
    images: list[Labelled]
    findings: list[Finding]


def read_layout(
    listing: Listing, test_folder: Listing | None, reading: Reading, labels: LabelReader
) -> Layout:
    if test_folder:
        return _with_test_folder(listing, test_folder, reading, labels)
    root = listing.root
    files = _placed(listing)
    if not reading.test_labels:
        return _read(listing, files, reading.labels, reading, labels)
    rows = read_table(reading.test_labels, reading, labels)
    tested = Table(reading.test_labels, rows, _files_of("test", files), "test")
    rest = {file: split for file, split in files.items() if split != "test"}
    if tables := _tables(listing, rest, reading.labels, reading, labels, without="test"):
        return Layout(*from_tables([*tables, tested], files, labels))
    if not in_class_folders(root, rest, labels):
        return Layout(*from_tables([tested], files, labels))
    test = Layout(*from_tables([tested], {f: files[f] for f in tested.files}, labels))
    return _joined(Layout(from_class_folders(root, list(rest), labels), []), test)


def _as_test_set(images: list[Labelled]) -> list[Labelled]:
    """The test split or, if there is none, all of the images."""
    tested = [image for image in images if image.split == "test"]
    return tested or [replace(image, split="test") for image in images]


def _with_test_folder(
    data: Listing, test: Listing, reading: Reading, labels: LabelReader
) -> Layout:
    test_files = _placed(test)
    files = {f: split for f, split in _placed(data).items() if f not in test_files}
    has_labels = _found_tables(test, labels) or in_class_folders(test.root, test_files, labels)
    if reading.test_labels or has_labels:
        tested = _read(test, test_files, reading.test_labels, reading, labels)
        kept = {file: split for file, split in files.items() if split != "test"}
        rest = _read(data, kept, reading.labels, reading, labels, without="test")
        return _joined(rest, replace(tested, images=_as_test_set(tested.images)))
    # One table for both folders. Matched as one, a name that is in both cannot pass unnoticed.
    both: Placed = {**files, **dict.fromkeys(test_files, "test")}
    tables = _tables(data, both, reading.labels, reading, labels)
    images, findings = from_tables(tables, both, labels)
    if not any(image.path in test_files for image in images):
        raise DataError(
            f"Nothing labels the images in {test.root}. Put them into folders named after their "
            "classes, or name their table with --test-labels."
        )
    return Layout([i for i in images if (i.split == "test") == (i.path in test_files)], findings)


def _joined(rest: Layout, test: Layout) -> Layout:
    taken = {image.path for image in test.images}
    kept = [image for image in rest.images if image.split != "test" and image.path not in taken]
    return Layout(kept + test.images, rest.findings + test.findings)


def _read(
    listing: Listing,
    files: Placed,
    given: Path | None,
    reading: Reading,
    labels: LabelReader,
    without: Split | None = None,
) -> Layout:
    if tables := _tables(listing, files, given, reading, labels, without):
        return Layout(*from_tables(tables, files, labels))
    try:
        return Layout(from_class_folders(listing.root, list(files), labels), [])
    except DataError as error:
        sheets = [path for path in listing.tables if path.suffix.lower() != ".txt"]
        if sheets and not in_class_folders(listing.root, files, labels):
            hint = f"If the labels are in {examples(sheets)}, name that table with --labels."
            raise DataError(f"{error} {hint}") from None
        raise


def _tables(
    listing: Listing,
    files: Placed,
    given: Path | None,
    reading: Reading,
    labels: LabelReader,
    without: Split | None = None,
) -> list[Table]:
    if given:
        # Its name may say which folder it is about, but never makes its images a test set.
        split = split_in_name(given.stem)
        own = [file for file in files if split and files[file] == split]
        return [
            Table(given, read_table(given, reading, labels), own or _files_of(split, files), None)
        ]
    tables = []
    found = _found_tables(listing, labels)
    below = _files_below({path.parent for path in found} - {listing.root}, files)
    for path, split in found.items():
        if split and split == without:
            continue
        with suppress(*[NoLabelsError] * bool(split)):
            rows = read_table(path, reading, labels)
            tables.append(Table(path, rows, _files_of(split, below.get(path.parent, files)), split))
    return tables


def _files_below(folders: Set[Path], files: Placed) -> Mapping[Path, Placed]:
    """A table that lies among images is about those, as when each clinic's folder has its own."""
    below: dict[Path, dict[Path, Split | None]] = {}
    above = cache(lambda folder: folders & {folder, *folder.parents})
    for file, split in files.items() if folders else ():
        for folder in above(file.parent):
            below.setdefault(folder, {})[file] = split
    return below


def _found_tables(listing: Listing, labels: LabelReader) -> Placed:
    """`labels.csv` wherever it is; without class folders, also tables named after a split."""
    found = {
        path: split_in_name(path.stem) or _split_of(path.parent.relative_to(listing.root).parts)
        for path in listing.tables
    }
    named = {p: split for p, split in found.items() if p.name.lower() in _LABEL_TABLES}
    if named or in_class_folders(listing.root, listing.images, labels):
        return named
    return {path: split for path, split in found.items() if split_in_name(path.stem)}


def _files_of(split: Split | None, files: Placed) -> list[Path]:
    """The files that a split's table may name: its own folder's, if it has a folder."""
    if split is None:
        return list(files)
    if own := [file for file, placed in files.items() if placed == split]:
        return own
    shared = (None,) if split == "test" else (None, "train", "val")
    return [file for file, placed in files.items() if placed in shared]


def _placed(listing: Listing) -> Placed:
    split_of = cache(lambda folder: _split_of(folder.relative_to(listing.root).parts))
    return {file: split_of(file.parent) for file in listing.images}


def _split_of(folders: Iterable[str]) -> Split | None:
    splits: Iterator[Split] = filter(None, map(split_in_name, folders))
    return next(splits, None)
