"""The manifest: every image, with its label, its patient and its split."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from fedretina.core.records import Array, Record
from fedretina.core.seeding import stable_hash
from fedretina.imaging.picture import Picture

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
Columns = tuple[tuple[str, str], ...]
# Empty where the data does not name one eye.
Eye = Literal["left", "right", ""]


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

    def column(self, name: str) -> str | None:
        key = column_key(name)
        return next((cell for column, cell in self.columns if column_key(column) == key), None)


class Manifest(Record):
    entries: tuple[Entry, ...]
    # Warnings for the run. They hold counts only, because they may leave the site.
    notes: tuple[str, ...] = ()
    # The files, rows and patients behind the notes. They must never leave the site.
    details: tuple[str, ...] = ()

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
    first: dict[str, str] = {}
    for entry in entries:
        first[entry.patient] = min(first.get(entry.patient, "z"), entry.picture.digest)
    return np.array([stable_hash(e.patient, first[e.patient]) for e in entries], np.uint64)


@dataclass(frozen=True)
class Finding:
    # Counts only, because it may leave the site.
    note: str
    # The files, rows or patients behind the note. They stay on this machine.
    details: tuple[str, ...] = ()
