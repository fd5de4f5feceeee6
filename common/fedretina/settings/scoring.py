"""The settings of commands that use a trained model."""

from pydantic import Field

from fedretina.settings.fields import Device, Options, Whole
from fedretina.settings.reading import Reading


class Predicting(Options):
    device: Device = Field("auto", description="Where the backbone runs: auto, cpu or cuda.")


class Scoring(Reading, Predicting):
    seed: Whole = Field(1, description="Decides the bootstrap.")
