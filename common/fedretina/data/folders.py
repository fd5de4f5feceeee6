"""Reads labels and splits from folder names: DATA/[split/]class/[patient/]image."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fedretina.core.errors import DataError
from fedretina.data.labels import LabelReader
from fedretina.data.manifest import Columns, Eye, Split

_SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True, slots=True)
class Labelled:
    """A file, and what the data set itself says about it."""

    path: Path
    label: int
    patient: str | None
    split: Split | None
    given_label: str = ""
    columns: Columns = ()
    # The folder below the class folder, which is the patient's if nothing else names one.
    subfolder: str | None = None
    eye: Eye = ""


@lru_cache(maxsize=1024)
def split_in_name(name: str) -> Split | None:
    """The split that a name such as `Training` or `b. Testing Set` speaks of."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {_SPLIT_WORDS[word.lower()] for word in words if word.lower() in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def in_class_folders(root: Path, files: Collection[Path], labels: LabelReader) -> bool:
    """Whether most files lie below a folder that is named after a class."""
    folders = Counter(file.parent for file in files)
    below = (n for f, n in folders.items() if any(map(labels.knows, f.relative_to(root).parts)))
    return sum(below) > len(files) / 2


def from_class_folders(root: Path, files: Sequence[Path], labels: LabelReader) -> list[Labelled]:
    folders = {folder: folder.relative_to(root).parts for folder in {f.parent for f in files}}
    wrappers = _wrappers(list(folders.values()), labels)
    meaning = {
        folder: _read_folder(folder, parts[wrappers:], labels)
        for folder, parts in sorted(folders.items())
    }
    labelled = []
    for file in files:
        split, name, label, subfolder = meaning[file.parent]
        if label is not None:
            labelled.append(Labelled(file, label, None, split, name, subfolder=subfolder))
    return labelled


def _wrappers(folders: Sequence[tuple[str, ...]], labels: LabelReader) -> int:
    """How many levels only wrap the data set, as an unpacked archive's folder does."""
    depth = 0
    while all(len(parts) > depth + 1 for parts in folders):
        name, *others = {parts[depth] for parts in folders}
        if others or labels.knows(name) or split_in_name(name):
            break
        depth += 1
    return depth


def _read_folder(
    folder: Path, parts: tuple[str, ...], labels: LabelReader
) -> tuple[Split | None, str, int | None, str | None]:
    split = split_in_name(parts[0]) if parts and not labels.knows(parts[0]) else None
    below = parts[1:] if split else parts
    if not below:
        raise DataError(
            f"{folder} holds images that are in no class folder. Put each image into a folder "
            "named after its class, or name a label table with --labels."
        )
    name, *inner = below
    if not split and inner and inner[0].lower() in _SPLIT_WORDS:
        split = _SPLIT_WORDS[inner.pop(0).lower()]
    return split, name, labels.number(name, str(folder)), inner[0] if inner else None
