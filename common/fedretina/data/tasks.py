"""The tasks: each fixes its classes, whatever folders a site happens to have."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Preprocess = Literal["resize"]


@dataclass(frozen=True)
class Task:
    classes: tuple[str, ...]
    preprocess: Preprocess
    # Other names that data sets use for a class.
    synonyms: Mapping[str, str] = field(default_factory=dict)


TASKS = {
    "oct": Task(classes=("CNV", "DME", "DRUSEN", "NORMAL"), preprocess="resize"),
}
