"""The settings of commands that score a trained model."""

from collections.abc import Collection
from typing import Annotated

from pydantic import Field

from fedretina.settings.attendance import Attendance
from fedretina.settings.fields import CommaSeparated, Count, Device, Severities, Whole, one_of
from fedretina.settings.reading import Reading


def _shift_names() -> Collection[str]:
    # The shifts import OpenCV, which `--help` can do without.
    from fedretina.imaging.shifts.registry import SHIFTS

    return SHIFTS


class Scoring(Reading):
    device: Device = "auto"
    seed: Whole = Field(1, description="Decides the bootstrap.")


class Auditing(Attendance, Scoring):
    shifts: Annotated[tuple[Annotated[str, one_of(_shift_names)], ...], CommaSeparated] = Field(
        (), description="The shifts to test, separated by commas. Default: all three of the task."
    )
    severity: Severities = (3,)
    group_by: str | None = Field(
        None, description="Also report by this column of the labels, such as camera, age or sex."
    )
    min_group: Count = Field(10, description="A site reports no group with fewer patients.")
