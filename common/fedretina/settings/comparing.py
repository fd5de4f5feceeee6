"""The settings of `compare`, and of scoring finished models at deployed sites."""

from pydantic import Field

from fedretina.settings.fields import Device, Whole
from fedretina.settings.operating import AtPrevalence, Grouping
from fedretina.settings.reading import Reading
from fedretina.settings.run import Participation


class Resampling(AtPrevalence):
    seed: Whole = Field(1, description="Decides the bootstrap.")


class Comparing(Resampling, Reading):
    device: Device = "auto"


class ScoringAtSites(Resampling, Participation):
    """Each site reads its images as its own policy says."""


class EvaluatingAtSites(Grouping, ScoringAtSites):
    pass
