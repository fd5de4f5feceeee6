"""Cached rows with their labels, and how much each class counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedretina.core.records import Array
from fedretina.core.rows import Rows
from fedretina.metrics.summary import Summary, summarize


@dataclass(frozen=True)
class Examples:
    rows: Rows
    labels: Array
    # What a network reads, where more than the head is trained.
    inputs: Rows | None = None
    # For each row: a number for its patient, and its eye. Made-up rows have neither.
    patients: Array | None = None
    eyes: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, positions: Array | slice) -> "Examples":
        inputs = None if self.inputs is None else self.inputs.select(positions)
        about = (None if each is None else each[positions] for each in (self.patients, self.eyes))
        return Examples(self.rows.select(positions), self.labels[positions], inputs, *about)

    def summary(
        self, logits: Array, *, seed: int, threshold: float | None, classes: Sequence[str] = ()
    ) -> Summary:
        assert self.patients is not None
        scored = logits, self.labels, self.patients
        return summarize(*scored, seed=seed, threshold=threshold, classes=classes)


def class_weights(counts: Array, *, balance: bool) -> Array:
    """A weight per class, 1 on average over the images. A class without images has none."""
    present = counts > 0
    if not balance:
        return np.asarray(present, np.float64)
    return np.asarray(present * counts.sum() / (present.sum() * np.maximum(counts, 1)))
