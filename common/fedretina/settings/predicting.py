"""The settings of `predict`."""

from pydantic import Field

from fedretina.imaging.pipeline import Precision
from fedretina.settings.fields import Device
from fedretina.settings.reading import Decoding


class Predicting(Decoding):
    device: Device = "auto"
    precision: Precision | None = Field(
        None, description="The backbone's arithmetic. Default: the model's own."
    )
    per_volume: bool = Field(
        False, description="One row for a volume, with the mean over its frames."
    )
