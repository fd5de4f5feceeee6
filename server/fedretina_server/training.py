"""What a strategy is given, and what it gives back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from fedretina.learning.examples import class_weights
from fedretina.learning.scaling import Scaling
from fedretina.metrics.figures import Json
from fedretina.metrics.summary import Tally
from fedretina.models.backbone import Backbone
from fedretina.progress import Progress
from fedretina.protocol.messages import Census
from fedretina.records import Array, Tensors
from fedretina.settings.run import Settings
from fedretina_server.federation import Federation, total


@dataclass
class Training:
    """A run whose sites are prepared."""

    settings: Settings
    backbone: Backbone
    sites: Federation
    census: dict[str, Census]
    progress: Progress
    rounds: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return self.backbone.spec.architecture.widths[self.settings.features]

    @cached_property
    def class_counts(self) -> Array:
        return total(census.train for census in self.census.values())

    @cached_property
    def class_weights(self) -> Array:
        """From all sites' counts together, so that every site works on the same objective."""
        return class_weights(self.class_counts, balance=self.settings.balance)


@dataclass(frozen=True)
class Fitted:
    """The chosen model, whose head takes scaled features."""

    parameters: Tensors
    scaling: Scaling
    validation: Tally
    # What the validation patients decided, for `metrics.json`.
    chosen: Json


class Strategy(Protocol):
    def fit(self, training: Training) -> Fitted: ...
