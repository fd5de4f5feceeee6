"""Which pictures `predict` answers, what it flags, and what it says about both."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedretina.core.errors import how_many
from fedretina.core.records import Array
from fedretina.data.manifest import Finding
from fedretina.imaging.gradability import Reason
from fedretina.imaging.picture import Picture
from fedretina.learning.model import ModelCard
from fedretina.results.tables import prediction_table

UNGRADABLE = "ungradable"
UNFAMILIAR = "unfamiliar"


@dataclass(frozen=True)
class Answers:
    """A row for each picture, or for each volume."""

    paths: list[str]
    # NaN throughout a row that was refused.
    probabilities: Array
    # Empty, UNFAMILIAR, or why it is ungradable.
    flags: list[str]

    @property
    def refused(self) -> Array:
        return np.asarray(np.isnan(self.probabilities).any(axis=1))

    def by_volume(self, pictures: Sequence[Picture]) -> "Answers":
        """The mean of the answered frames. A volume is what more than half of its frames are."""
        frames: dict[str, list[int]] = {}
        for row, picture in enumerate(pictures):
            frames.setdefault(picture.volume or picture.path, []).append(row)
        refused = self.refused
        means = np.full((len(frames), self.probabilities.shape[1]), np.nan)
        for mean, own in zip(means, frames.values(), strict=True):
            if refused[own].mean() <= 0.5:
                mean[:] = np.nanmean(self.probabilities[own], axis=0)
        flags = [_volume_flag([self.flags[row] for row in own]) for own in frames.values()]
        return Answers(list(frames), means, flags)

    def table(self, card: ModelCard, *, flags: bool) -> tuple[list[str], list[list[object]]]:
        header, rows = prediction_table(self.paths, self.probabilities, card)
        for number in np.flatnonzero(self.refused):
            rows[number][header.index("prediction")] = UNGRADABLE
        if not flags:
            return header, rows
        return [*header, "flag"], [[*row, flag] for row, flag in zip(rows, self.flags, strict=True)]


def _volume_flag(flags: Sequence[str]) -> str:
    reasons = [flag for flag in flags if flag not in ("", UNFAMILIAR)]
    if 2 * len(reasons) > len(flags):
        return Counter(reasons).most_common(1)[0][0]
    return UNFAMILIAR if 2 * flags.count(UNFAMILIAR) > len(flags) - len(reasons) else ""


def with_reasons(
    pictures: Sequence[Picture], reasons: Sequence[Reason | None]
) -> list[tuple[str, Reason]]:
    """The ungradable ones' paths, in order."""
    return sorted((p.path, reason) for p, reason in zip(pictures, reasons, strict=True) if reason)


def about_ungradable(
    pictures: Sequence[Picture], reasons: Sequence[Reason | None], consequence: str
) -> list[Finding]:
    """The `consequence` is what becomes of them, with plurals marked as for `how_many`."""
    named = with_reasons(pictures, reasons)
    if not named:
        return []
    counts = Counter(reason for _, reason in named).most_common()
    why = ", ".join(f"{count} {reason}" for reason, count in counts)
    total = how_many(len(pictures), "picture[s]")
    note = how_many(len(named), f"of {total} [is|are] ungradable ({why}). {consequence}")
    return [Finding(note, tuple(f"Ungradable: {path}: {reason}" for path, reason in named))]
