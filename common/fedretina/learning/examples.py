"""Cached rows with their labels, and how much each class counts."""

from dataclasses import dataclass

import numpy as np

from fedretina.core.records import Array
from fedretina.core.rows import Rows


@dataclass(frozen=True)
class Examples:
    rows: Rows
    labels: Array
    # What a network reads, where more than the head is trained.
    inputs: Rows | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, positions: Array) -> "Examples":
        inputs = None if self.inputs is None else self.inputs.select(positions)
        return Examples(self.rows.select(positions), self.labels[positions], inputs)


def class_weights(counts: Array, *, balance: bool) -> Array:
    """A weight per class, 1 on average over the images. A class without images has none."""
    present = counts > 0
    if not balance:
        return np.asarray(present, np.float64)
    return np.asarray(present * counts.sum() / (present.sum() * np.maximum(counts, 1)))
