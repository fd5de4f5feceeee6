"""A model's answers as a choice of two: whether an image needs referral."""

from dataclasses import dataclass

import numpy as np

from fedretina.learning.model import ModelCard
from fedretina.metrics.figures import Json
from fedretina.settings.tasks import TASKS


@dataclass(frozen=True)
class Referring:
    card: ModelCard

    def of(self, figures: Json) -> Json:
        """Empty if these figures do not tell."""
        return figures if len(self.card.classes) == 2 else figures.get("referral") or {}

    @property
    def classes(self) -> tuple[str, ...]:
        """None of several that a user has named."""
        classes, task = self.card.classes, TASKS.get(self.card.task)
        if len(classes) == 2:
            return classes[1:]
        return task.referable if task and classes == task.classes else ()

    @property
    def meaning(self) -> str:
        task = TASKS.get(self.card.task)
        if task and self.card.classes == task.classes:
            return task.referral_means
        return f"the class {self.classes[0]}" if self.classes else ""

    def errors(self, figures: Json) -> tuple[int, int]:
        """The missed cases, and the false alarms."""
        confusion, ill = np.array(figures["confusion"]), np.isin(self.card.classes, self.classes)
        return int(confusion[ill][:, ~ill].sum()), int(confusion[~ill][:, ill].sum())
