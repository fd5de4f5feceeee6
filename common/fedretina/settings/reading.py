"""How the images in a folder are to be read. These settings never leave their machine."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from fedretina.settings.fields import LocalPath, Options


def _pairs(value: object) -> object:
    if not isinstance(value, str):
        return value
    pairs = [pair.partition("=") for pair in value.split(",")]
    if not all(old.strip() and sign for old, sign, _ in pairs):
        raise ValueError("write it as OLD=NEW,OLD=NEW")
    return {old.strip(): new.strip() for old, _, new in pairs}


class Reading(Options):
    test: LocalPath | None = Field(None, description="A folder of test images, apart from DATA.")
    labels: LocalPath | None = Field(
        None, description="A table of images and labels (CSV or .xlsx), in place of class folders."
    )
    test_labels: LocalPath | None = Field(None, description="The table of the test images.")
    image_column: str | None = Field(None, description="The table's column of file names.")
    label_column: str | None = Field(None, description="The table's column of labels.")
    patient_column: str | None = Field(None, description="The table's column of patients.")
    label_map: Annotated[dict[str, str], BeforeValidator(_pairs)] = Field(
        default_factory=dict,
        description="Renames labels, as OLD=NEW,OLD=NEW. An empty NEW leaves those images out.",
    )
