"""Works out where a data set keeps its labels: in class folders, or in which tables."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from fedretina.data.columns import LabelRow
from fedretina.data.files import Listing
from fedretina.data.labels import LabelReader
from fedretina.data.manifest import Split
from fedretina.data.tables import NoLabelsError, read_table
from fedretina.settings.reading import Reading

# Files, each with the split that its folders name.
FolderSplits = Mapping[Path, Split | None]

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_LABEL_TABLES = ("labels.csv", "labels.tsv", "labels.xlsx", "labels.xls", "labels.ods")
_ROBOFLOW = "_classes.csv"
_EXPORTS = (".csv", ".tsv", ".xlsx")


@dataclass(frozen=True)
class LabelTable:
    path: Path
    rows: Sequence[LabelRow]
    # The files that its rows may name, and the split that it puts them in.
    files: Sequence[Path]
    split: Split | None


@dataclass(frozen=True)
class ImageGroup:
    """Images that are labelled together: by `tables` or, without any, by their class folders."""

    listing: Listing
    files: FolderSplits
    tables: Sequence[LabelTable]
    # The --test folder, if it has no labels of its own and relies on these tables.
    test_folder: Listing | None = None


def find_labels(
    data: Listing, test: Listing | None, reading: Reading, labels: LabelReader
) -> Iterator[ImageGroup]:
    """One group, or two if the test set is labelled apart from the rest. It then comes first."""
    if test:
        return _with_test_folder(data, test, reading, labels)
    if reading.test_labels:
        return _with_test_table(data, reading.test_labels, reading, labels)
    files = _folder_splits(data)
    return iter([ImageGroup(data, files, _tables(data, files, reading.labels, reading, labels))])


@lru_cache(maxsize=1024)
def split_in_name(name: str) -> Split | None:
    """The split that a name such as `Training` or `b. Testing Set` speaks of."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {SPLIT_WORDS[word.lower()] for word in words if word.lower() in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def in_class_folders(root: Path, files: Collection[Path], labels: LabelReader) -> bool:
    """Whether most files lie below a folder that is named after a class."""
    folders = Counter(file.parent for file in files)
    below = (n for f, n in folders.items() if any(map(labels.knows, f.relative_to(root).parts)))
    return sum(below) > len(files) / 2


def _with_test_folder(
    data: Listing, test: Listing, reading: Reading, labels: LabelReader
) -> Iterator[ImageGroup]:
    tested = _folder_splits(test)
    files = {file: split for file, split in _folder_splits(data).items() if file not in tested}
    has_labels = _found_tables(test, labels) or in_class_folders(test.root, tested, labels)
    if reading.test_labels or has_labels:
        yield ImageGroup(test, tested, _tables(test, tested, reading.test_labels, reading, labels))
        rest = {file: split for file, split in files.items() if split != "test"}
        tables = _tables(data, rest, reading.labels, reading, labels, "test") if rest else []
        yield ImageGroup(data, rest, tables)
    else:
        # One table for both folders. Matched as one, a name that is in both cannot pass unnoticed.
        both: FolderSplits = {**files, **dict.fromkeys(tested, "test")}
        yield ImageGroup(data, both, _tables(data, both, reading.labels, reading, labels), test)


def _with_test_table(
    data: Listing, path: Path, reading: Reading, labels: LabelReader
) -> Iterator[ImageGroup]:
    files = _folder_splits(data)
    test_table = LabelTable(
        path, read_table(path, reading, labels), _files_of("test", files), "test"
    )
    rest = {file: split for file, split in files.items() if split != "test"}
    tables = _tables(data, rest, reading.labels, reading, labels, without="test")
    if tables or not in_class_folders(data.root, rest, labels):
        yield ImageGroup(data, files, [*tables, test_table])
    else:
        yield ImageGroup(data, {file: files[file] for file in test_table.files}, [test_table])
        yield ImageGroup(data, rest, [])


def _tables(
    listing: Listing,
    files: FolderSplits,
    given: Path | None,
    reading: Reading,
    labels: LabelReader,
    without: Split | None = None,
) -> list[LabelTable]:
    if given:
        # Its name may say which folder it is about, but never makes its images a test set.
        split = split_in_name(given.stem)
        own = [file for file in files if split and files[file] == split]
        rows = read_table(given, reading, labels)
        return [LabelTable(given, rows, own or _files_of(split, files), None)]
    tables = []
    found = _found_tables(listing, labels)
    below = _files_below({path.parent for path in found} - {listing.root}, files)
    for path, split in found.items():
        if split and split == without:
            continue
        # A split's table with one column only lists images, and is passed over.
        with suppress(*[NoLabelsError] * bool(split)):
            rows = read_table(path, reading, labels)
            tables.append(
                LabelTable(path, rows, _files_of(split, below.get(path.parent, files)), split)
            )
    return tables


def _files_below(folders: Set[Path], files: FolderSplits) -> Mapping[Path, FolderSplits]:
    """A table that lies among images is about those, as when each clinic's folder has its own."""
    below: dict[Path, dict[Path, Split | None]] = {}
    above = cache(lambda folder: folders & {folder, *folder.parents})
    for file, split in files.items() if folders else ():
        for folder in above(file.parent):
            below.setdefault(folder, {})[file] = split
    return below


def _found_tables(listing: Listing, labels: LabelReader) -> FolderSplits:
    """`labels.csv` wherever it is; without class folders, also Roboflow's and a split's tables."""
    # Beside a table that was exported from it, an .xls or .ods file is only its source.
    exported = {p.with_suffix("") for p in listing.tables if p.suffix.lower() in _EXPORTS}
    found = {
        path: split_in_name(path.stem) or _split_of(path.parent.relative_to(listing.root).parts)
        for path in listing.tables
        if path.suffix.lower() not in (".xls", ".ods") or path.with_suffix("") not in exported
    }
    named = {p: split for p, split in found.items() if p.name.lower() in _LABEL_TABLES}
    if named or in_class_folders(listing.root, listing.images, labels):
        return named
    return {p: split for p, split in found.items() if split_in_name(p.stem) or p.name == _ROBOFLOW}


def _files_of(split: Split | None, files: FolderSplits) -> list[Path]:
    """The files that a split's table may name: its own folder's, if it has a folder."""
    if split is None:
        return list(files)
    if own := [file for file, its_split in files.items() if its_split == split]:
        return own
    shared = (None,) if split == "test" else (None, "train", "val")
    return [file for file, its_split in files.items() if its_split in shared]


def _folder_splits(listing: Listing) -> FolderSplits:
    split_of = cache(lambda folder: _split_of(folder.relative_to(listing.root).parts))
    return {file: split_of(file.parent) for file in listing.images}


def _split_of(folders: Iterable[str]) -> Split | None:
    splits: Iterator[Split] = filter(None, map(split_in_name, folders))
    return next(splits, None)
