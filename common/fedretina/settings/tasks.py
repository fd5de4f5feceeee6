"""The tasks: each fixes its classes, whatever folders a site happens to have."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fedretina.settings.pipeline import Modality, Pooling, Preprocess


@dataclass(frozen=True)
class Task:
    classes: tuple[str, ...]
    modality: Modality
    preprocess: Preprocess
    pooling: Pooling = "mean"
    # Other names that data sets use for a class.
    synonyms: Mapping[str, str] = field(default_factory=dict)


# The International Clinical Diabetic Retinopathy scale, from grade 0, as data sets name it.
_ICDR_GRADES = (
    ("No DR",),
    ("Mild", "Mild NPDR"),
    ("Moderate", "Moderate NPDR"),
    ("Severe", "Severe NPDR"),
    ("Proliferate DR", "Proliferative DR", "Proliferative", "PDR"),
)
_FIRST_REFERABLE_GRADE = 2

TASKS = {
    "oct": Task(
        classes=("CNV", "DME", "DRUSEN", "NORMAL"),
        modality="oct",
        preprocess="retina",
        pooling="centre",
    ),
    "dr": Task(
        classes=("non-referable", "referable"),
        modality="fundus",
        preprocess="graham",
        synonyms={
            name: "referable" if grade >= _FIRST_REFERABLE_GRADE else "non-referable"
            for grade, names in enumerate(_ICDR_GRADES)
            for name in (str(grade), *names)
        },
    ),
}
