"""The manifest: every image, with its label, its patient and its split."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, Record, total
from fedretina.core.seeding import stable_hash
from fedretina.imaging.picture import Picture

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
Columns = tuple[tuple[str, str], ...]
# Empty where the data does not name one eye.
Eye = Literal["left", "right", ""]
# Why an image was not analysed, in the order of the steps. Their order is that of a message.
Exclusion = Literal[
    "no-label",
    "ungraded",
    "label-map",
    "not-test",
    "other-frames",
    "other-kind",
    "unreadable",
    "ungradable",
    "rare-class",
    "seen",
]


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """One spelling for `Image name`, `image_name` and `ImageName`."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def patient_key(patient: str) -> str:
    """One spelling for `P-17` and `p_17`, for `17` and `17.0`, and for both forms of an accent."""
    return re.sub(r"[\s_-]+", "-", as_whole(unicodedata.normalize("NFC", patient).casefold()))


def as_whole(name: str) -> str:
    """pandas writes the id 17 as `17.0` if any cell of its column is blank."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", name)


@dataclass(frozen=True, slots=True)
class Entry:
    picture: Picture
    label: int
    patient: str
    split: Split
    # The label table's other columns, as names and text. Blank cells are left out.
    columns: Columns = ()
    # The label as the data set wrote it: two grades can make one class.
    given_label: str = ""
    eye: Eye = ""
    # Set where several folders' images are pooled: each hospital has its own patient 1.
    folder: str = ""

    def column(self, name: str) -> str | None:
        key = column_key(name)
        return next((cell for column, cell in self.columns if column_key(column) == key), None)


class Intake(Record):
    """What was found on the way to a manifest."""

    files: int = 0
    extra_frames: int = 0
    excluded: dict[Exclusion, int] = Field(default_factory=dict)

    def __add__(self, other: Self) -> Self:
        return type(self)(**total([dict(self), dict(other)]))


class Manifest(Record):
    entries: tuple[Entry, ...]
    # Warnings for the run. They hold counts only, because they may leave the site.
    notes: tuple[str, ...] = ()
    # The files, rows and patients behind the notes. They must never leave the site.
    details: tuple[str, ...] = ()
    intake: Intake = Intake()
    # Of a folder that was dealt to simulated sites: the patients that another of them counts, by
    # split, and the groups that are large enough in the whole folder.
    counted_elsewhere: tuple[tuple[Split, str], ...] = ()
    groups: tuple[str, ...] | None = None

    def keeping(self, entries: Sequence[Entry], others: Exclusion) -> Self:
        """`others` is the reason for which the rest are left out."""
        left_out = Intake(excluded={others: len(self.entries) - len(entries)})
        return self.replace(entries=tuple(entries), intake=self.intake + left_out)

    def pictures(self) -> list[Picture]:
        return [entry.picture for entry in self.entries]

    def of_split(self, *splits: Split) -> list[Entry]:
        return [entry for entry in self.entries if entry.split in splits]


def in_order(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """By class and patient: an order that does not depend on where the files lie."""
    return tuple(sorted(entries, key=lambda e: (e.label, e.patient, e.picture.digest)))


def labels_of(entries: Sequence[Entry]) -> Array:
    return np.array([entry.label for entry in entries], np.intp)


def patients_of(entries: Sequence[Entry]) -> Array:
    """A number for each entry's patient.

    Bootstrap weights follow from it and leave the site. So it takes in one of the patient's
    images, and nobody can find a patient by trying ids.
    """
    first: dict[tuple[str, str], str] = {}
    for e in entries:
        first[e.folder, e.patient] = min(first.get((e.folder, e.patient), "z"), e.picture.digest)
    keys = [stable_hash(e.patient, first[e.folder, e.patient]) for e in entries]
    return np.array(keys, np.uint64)


@dataclass(frozen=True)
class Finding:
    # Counts only, because it may leave the site.
    note: str
    # The files, rows or patients behind the note. They stay on this machine.
    details: tuple[str, ...] = ()
