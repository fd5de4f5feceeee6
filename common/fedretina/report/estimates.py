"""A figure with its interval, and how it is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fedretina.metrics.figures import TOO_FEW, Json

Unit = Literal["share", "points", "score"]
_SHARES = ("accuracy", "balanced_accuracy", "sensitivity", "specificity")
_CHANGES = ("_gain", "_drop")


@dataclass(frozen=True)
class Estimate:
    """Shares and their differences are held as fractions, and written in per cent and points."""

    value: float | None
    bounds: Sequence[float] | None = None
    unit: Unit = "score"
    # It would have an interval, but for the number of cases.
    too_few: bool = False

    @property
    def text(self) -> str:
        return "undefined" if self.value is None else self._written(self.value)

    @property
    def span(self) -> str:
        """Resampling a perfect score gives an interval of no width, which would claim certainty."""
        if not self.bounds or self.bounds[0] == self.bounds[1]:
            return ""
        return " to ".join(map(self._written, self.bounds))

    @property
    def small_print(self) -> str:
        return TOO_FEW if self.too_few else self.span

    @property
    def direction(self) -> int:
        """1 or −1 if the whole interval lies above or below zero; else 0."""
        if not (self.bounds and self.span):
            return 0
        return (self.bounds[0] > 0) - (self.bounds[1] < 0)

    def of(self, what: str) -> str:
        """As in "81.0% of the images (95% interval 71.3% to 90.9%)"."""
        return self._with_span(f"{self.text} of {what}")

    def __str__(self) -> str:
        return self._with_span(f"{self.text} points" if self.unit == "points" else self.text)

    def _with_span(self, text: str) -> str:
        if self.too_few:
            return f"{text} ({TOO_FEW} for an interval)"
        return f"{text} (95% interval {self.span})" if self.span else text

    def _written(self, number: float) -> str:
        if self.unit == "score":
            return f"{number:z.3f}".replace("-", "−")
        return f"{100 * number:z.1f}{'%' * (self.unit == 'share')}".replace("-", "−")


def estimate(figures: Json, key: str, of_class: str | None = None) -> Estimate:
    """One of the figures in `metrics.json`."""
    value, bounds = figures[key], figures["intervals"][key]
    if of_class is not None:
        value, bounds = value[of_class], bounds[of_class]
    changed_share = key.endswith(_CHANGES) and key.rpartition("_")[0] in _SHARES
    unit: Unit = "share" if key in _SHARES else "points" if changed_share else "score"
    return Estimate(value, bounds, unit, too_few=value is not None and bounds is None)
