"""Sorts a site's images into groups by columns of their labels, and withholds the small ones."""

import re
from collections.abc import Sequence

import numpy as np

from fedretina.core.errors import InputError, how_many
from fedretina.core.records import Array
from fedretina.data.manifest import Entry, Manifest, column_key, patients_of

_YEARS = re.compile(r"(\d{1,3})([.,]\d*)?\s*(y|yrs?|years?)?", re.IGNORECASE)
_OLDEST_BAND = 90


def reported_groups(
    manifest: Manifest, columns: Sequence[str], min_patients: int
) -> tuple[dict[str, Array], list[str]]:
    """Each group's positions among the test images, and notes on the images in none."""
    entries = manifest.of_split("test")
    patients = patients_of(entries) if columns else np.empty(0)
    # The sets of images whose sums the coordinator will know.
    known = [np.ones(len(entries), bool)]
    groups: dict[str, Array] = {}
    notes = []
    for column in columns:
        members = _members(entries, column, _prefix(column, columns))
        if manifest.groups is None:
            shown = _safe_to_show(members, known, patients, min_patients)
        else:
            shown = [name for name in members if name in manifest.groups]
        known += [members[name] for name in shown]
        groups |= {name: np.flatnonzero(members[name]) for name in sorted(shown)}
        placed, kept = (sum(int(members[n].sum()) for n in names) for names in (members, shown))
        if placed < len(entries):
            lacking = how_many(len(entries) - placed, "image[s] [has|have] no ")
            notes.append(f"{lacking}{column!r}, and so no group.")
        if kept < placed:
            notes.append(
                how_many(placed - kept, "image[s] [is|are] in groups by ")
                + f"{column!r} that are not reported: they have fewer than {min_patients} "
                "patients, or would give away the figures of so few by subtraction."
            )
    return groups, notes


def column_and_value(name: str, columns: Sequence[str]) -> tuple[str, str] | None:
    """None for a name that no group by these columns has."""
    fitting = [column for column in columns if name.startswith(_prefix(column, columns))]
    column = max(fitting, key=len, default=None)
    return None if column is None else (column, name.removeprefix(_prefix(column, columns)))


def check_columns(entries: Sequence[Entry], columns: Sequence[str]) -> None:
    for column in columns:
        if not any(entry.column(column) for entry in entries):
            known = ", ".join(sorted({name for entry in entries for name, _ in entry.columns}))
            remedy = f"choose one of {known}" if known else "the labels have no other column"
            spaced = ". Write several without a space, as A,B" * ("," in column)
            raise InputError(f"--group-by cannot be {column!r}: {remedy}{spaced}.")


def _prefix(column: str, columns: Sequence[str]) -> str:
    return f"{column}=" if len(columns) > 1 else ""


def _members(entries: Sequence[Entry], column: str, prefix: str) -> dict[str, Array]:
    cells = [entry.column(column) for entry in entries]
    names = np.array([prefix + _group_of(column, cell) if cell else "" for cell in cells], str)
    distinct, index = np.unique(names, return_inverse=True)
    return {str(name): index == number for number, name in enumerate(distinct) if name}


def _safe_to_show(
    members: dict[str, Array], known: Sequence[Array], patients: Array, fewest: int
) -> list[str]:
    def size(images: Array) -> int:
        return len(np.unique(patients[images]))

    def tells(images: Array) -> bool:
        """Whether it differs by a few patients from a known group, or from the rest of one."""
        others = (side for group in known[1:] for side in (group, ~group))
        return any(0 < size(images ^ other) < fewest for other in others)

    large = [name for name, images in members.items() if size(images) >= fewest]
    shown = sorted((n for n in large if not tells(members[n])), key=lambda n: -size(members[n]))
    # The total less the shown groups is the sum of the withheld ones.
    while 0 < len(shown) < len(members):
        rest = ~np.any([members[name] for name in shown], axis=0)
        if size(rest) >= fewest and not tells(rest):
            break
        shown.pop()
    return shown


def _group_of(column: str, value: str) -> str:
    """Ages go into bands of ten years. `Topcon` and `topcon ` are one camera."""
    is_age = re.sub(r"[(),]", "", column_key(column)) in ("age", "ageyears", "patientage")
    if is_age and (years := _YEARS.fullmatch(value.strip())):
        decade = int(years[1]) // 10 * 10
        return f"{_OLDEST_BAND} and over" if decade >= _OLDEST_BAND else f"{decade}–{decade + 9}"
    return " ".join(value.split()).casefold()
