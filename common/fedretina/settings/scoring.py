"""The settings of commands that score a trained model."""

from collections.abc import Collection
from typing import Annotated

from pydantic import Field

from fedretina.settings.attendance import Attendance
from fedretina.settings.fields import CommaSeparated, Count, Device, Whole, one_of
from fedretina.settings.reading import Reading


def _shift_names() -> Collection[str]:
    # The shifts import OpenCV, which `--help` can do without.
    from fedretina.imaging.shifts.registry import SHIFTS

    return SHIFTS


class Scoring(Reading):
    device: Device = Field("auto", description="Where the backbone runs: auto, cpu or cuda.")
    seed: Whole = Field(1, description="Decides the bootstrap.")


class Auditing(Attendance, Scoring):
    shifts: Annotated[tuple[Annotated[str, one_of(_shift_names)], ...], CommaSeparated] = Field(
        (), description="The shifts to test, separated by commas. Default: all three of the task."
    )
    severity: Annotated[
        tuple[Annotated[Count, Field(le=5)], ...], CommaSeparated, Field(min_length=1)
    ] = Field((3,), description="From 1 to 5, or several. Default: 3, the fundus paper's strength.")
    group_by: str | None = Field(
        None, description="Also report by this column of the labels, such as camera, age or sex."
    )
    min_group: Count = Field(10, description="A site reports no group with fewer patients.")
