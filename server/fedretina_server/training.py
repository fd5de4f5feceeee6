"""What a strategy is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from fedretina.core.errors import DataError
from fedretina.core.progress import Progress
from fedretina.core.records import Array, Record, Tensors
from fedretina.encoders.backbone import Backbone
from fedretina.learning.examples import class_weights
from fedretina.learning.temperature import LossGrid
from fedretina.metrics.figures import Json
from fedretina.protocol.messages import Census
from fedretina.settings.run import Settings
from fedretina_server.checkpoints import Checkpoints, Ledger
from fedretina_server.sites import Sites, total

R = TypeVar("R", bound=Record)


@dataclass
class Training:
    """A run whose sites are prepared."""

    settings: Settings
    backbone: Backbone
    sites: Sites
    census: dict[str, Census]
    # The sites whose images make up the objective.
    members: list[str]
    progress: Progress
    checkpoints: Checkpoints
    rounds: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return self.backbone.spec.architecture.widths[self.settings.features]

    @property
    def class_counts(self) -> Array:
        return total(self.census[name].train for name in self.members)

    @property
    def class_weights(self) -> Array:
        """From all members' counts together, so that every site works on the same objective."""
        return class_weights(self.class_counts, balance=self.settings.balance)

    def planned_rounds(self, default: int) -> int:
        """The user's number of rounds or else the strategy's, which the run's config then gives."""
        rounds = self.settings.rounds or default
        self.settings = self.settings.replace(rounds=rounds)
        return rounds

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def check_classes(self) -> None:
        counts = dict(zip(self.settings.classes, self.class_counts, strict=True))
        absent = ", ".join(name for name, count in counts.items() if not count)
        if sum(map(bool, counts.values())) < 2:
            raise DataError(
                f"Training needs images of two classes or more, and there are none of {absent}. "
                + " ".join(["Add images, or sites that have them.", *self.warnings])
            )
        if absent:
            self.warn(f"No site trains on images of {absent}.")

    def checkpoint(self, *, afresh: bool = False, **states: Record) -> None:
        """Saves the run so far, with the state of the named stages."""
        ledger = Ledger(
            census=self.census,
            members=self.members,
            exchanges=self.sites.exchanges,
            absences=self.sites.absences,
            rounds=self.rounds,
            warnings=self.warnings,
        )
        self.checkpoints.save(ledger, states, afresh=afresh)

    def once(self, stage: str, kind: type[R], compute: Callable[[], R]) -> R:
        """A result that a resumed run does not compute again."""
        if (result := self.checkpoints.recall(stage, kind)) is None:
            result = compute()
            self.checkpoint(afresh=False, **{stage: result})
        return result


class Fitted(Record):
    """The chosen model: a head on raw features, and any backbone tensors that were trained."""

    parameters: Tensors
    # What the validation patients decided, for `metrics.json`.
    chosen: Json
    # Its validation losses, if the strategy has them; that saves an exchange.
    grid: LossGrid | None = None


class Strategy(Protocol):
    def fit(self, training: Training) -> Fitted: ...
