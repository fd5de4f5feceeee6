"""`study.json` of a validation study."""

from typing import Literal

from fedretina.core.records import Record
from fedretina.results.documents import Figures, StudyIndex, Subset

KIND = "validation"
ALL_SITES = "all sites"
Scheme = Literal["folds", "left-out"]


class Estimate(Record):
    """The figures of patients whom the model that scored them had never seen."""

    scheme: Scheme
    # `ALL_SITES` for the predictions of several sites together.
    site: str
    # From 1, if only one fold's patients are counted.
    fold: int | None = None
    patients: int
    figures: Figures
    # With --group-by, in the row of a whole scheme.
    groups: dict[str, Subset] | None = None


class ValidationStudy(StudyIndex):
    classes: tuple[str, ...]
    # 0 if the study has none.
    folds: int
    sites: tuple[str, ...]
    # The rows of `results.csv`, and of a forest plot. A scheme's `ALL_SITES` comes last.
    estimates: tuple[Estimate, ...]
    by_fold: tuple[Estimate, ...]
    # Pictures that are in more than one site's folder. `findings.csv` names the files.
    duplicates: int
