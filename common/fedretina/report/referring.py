"""A model's answers as a choice of two: whether an image needs referral."""

import math
from dataclasses import dataclass

import numpy as np

from fedretina.learning.model import ModelCard
from fedretina.metrics.decision import referral_confusion
from fedretina.metrics.figures import Json
from fedretina.report.words import listed
from fedretina.settings.tasks import are_ordered, needing_referral, referral_meaning


@dataclass(frozen=True)
class Referring:
    card: ModelCard

    def of(self, figures: Json) -> Json:
        """Empty if these figures do not tell."""
        return figures if len(self.card.classes) == 2 else figures.get("referral") or {}

    @property
    def classes(self) -> tuple[str, ...]:
        """None of several that a user has named."""
        return needing_referral(self.card.classes)

    @property
    def meaning(self) -> str:
        return referral_meaning(self.card.classes) if self.classes else ""

    @property
    def rule(self) -> str:
        """What decides a referral, as a sentence."""
        threshold, named = self.card.threshold, listed(self.classes, "or")
        if threshold is None:
            ordered = are_ordered(self.card.classes)
            answer = "the grade nearest to its expected one" if ordered else "its likeliest class"
            return f"There is no threshold: an image is referred if {answer} is {named}."
        # A confident model's threshold must not be rounded to 1.
        digits = 3 - int(math.log10(max(1 - threshold, 1e-12)))
        return (
            f"An image is referred if its probability of being {named} is "
            f"{threshold:.{digits}g} or more."
        )

    def errors(self, figures: Json) -> tuple[int, int]:
        """The missed cases, and the false alarms."""
        counts = referral_confusion(np.array(figures["confusion"]), self.card.classes)
        return int(counts[1, 0]), int(counts[0, 1])
