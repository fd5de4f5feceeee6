"""Sorts a site's images into groups by a column of their labels, such as the camera."""

import re
from collections.abc import Sequence

import numpy as np

from fedretina.core.errors import how_many
from fedretina.core.records import Array
from fedretina.data.manifest import Entry, column_key

_YEARS = re.compile(r"(\d{1,3})([.,]\d*)?\s*(y|yrs?|years?)?", re.IGNORECASE)
_OLDEST_BAND = 90


def large_groups(
    entries: Sequence[Entry], column: str | None, min_patients: int
) -> tuple[dict[str, Array], list[str]]:
    """The positions of each group's images, and notes on those that were left out."""
    if column is None:
        return {}, []
    members: dict[str, list[int]] = {}
    for position, entry in enumerate(entries):
        if value := entry.column(column):
            members.setdefault(_group_of(column, value), []).append(position)
    large = {
        name: np.array(positions)
        for name, positions in sorted(members.items())
        if len({entries[position].patient for position in positions}) >= min_patients
    }
    placed, kept = (sum(map(len, groups.values())) for groups in (members, large))
    notes = []
    if placed < len(entries):
        notes.append(
            how_many(len(entries) - placed, "image[s] [has|have] no ")
            + f"{column!r}, and so no group."
        )
    if kept < placed:
        small = f"groups of fewer than {min_patients} patients, which are not reported"
        notes.append(how_many(placed - kept, f"image[s] [is|are] in {small}."))
    return large, notes


def _group_of(column: str, value: str) -> str:
    """Ages go into bands of ten years. `Topcon` and `topcon ` are one camera."""
    is_age = column_key(column) in ("age", "ageyears", "age(years)", "patientage")
    if is_age and (years := _YEARS.fullmatch(value.strip())):
        decade = int(years[1]) // 10 * 10
        return f"{_OLDEST_BAND} and over" if decade >= _OLDEST_BAND else f"{decade}–{decade + 9}"
    return " ".join(value.split()).casefold()
