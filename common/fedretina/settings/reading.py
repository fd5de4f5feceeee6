"""How the images in a folder are to be read. These settings never leave their machine."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from fedretina.settings.fields import LocalPath, Options, matching


def _pairs(value: object) -> object:
    if not isinstance(value, str):
        return value
    pairs = [pair.partition("=") for pair in value.split(",")]
    if not all(old.strip() and sign for old, sign, _ in pairs):
        raise ValueError("write it as OLD=NEW,OLD=NEW")
    return {old.strip(): new.strip() for old, _, new in pairs}


def _regular_expression(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return text


Frames = Annotated[
    str, matching(r"all|central:[1-9][0-9]{0,5}", "choose all or central:N, with N above 0")
]


class Decoding(Options):
    frames: Frames | None = Field(
        None, description="Which frames of a volume are used: central:N or all."
    )
    skip_unreadable: bool = Field(
        False, description="Leave out the files that cannot be read, and record them."
    )


class Reading(Decoding):
    test: LocalPath | None = Field(None, description="A folder of test images, apart from DATA.")
    labels: LocalPath | None = Field(
        None, description="A table of labels (CSV, .xlsx, .xls or .ods), in place of class folders."
    )
    test_labels: LocalPath | None = Field(None, description="The table of the test images.")
    image_column: str | None = Field(
        None, description="The table's column of file names, or one for each eye as LEFT,RIGHT."
    )
    label_column: str | None = Field(
        None,
        description="The table's column of labels, or one for each eye as LEFT,RIGHT, or for "
        "each class as A,B,C.",
    )
    patient_column: str | None = Field(None, description="The table's column of patients.")
    patient_pattern: Annotated[str, AfterValidator(_regular_expression)] | None = Field(
        None, description="A regular expression whose first group finds the patient in a name."
    )
    skip_ungradable: bool = Field(
        False, description="Leave out the images that `predict` would refuse to diagnose."
    )
    label_map: Annotated[dict[str, str], BeforeValidator(_pairs)] = Field(
        default_factory=dict,
        description="Renames labels, as OLD=NEW,OLD=NEW. An empty NEW leaves those images out.",
    )
