"""Count the images by class, for a masked run in which a site does not give its own counts."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, Sums
from fedretina.data.manifest import SPLITS, Manifest, labels_of
from fedretina.protocol.request import Dimensions, Example, Rehearsal, SiteRun, SumRequest


class Counts(Sums):
    train: Array = Field(description="training images of each class")
    val: Array = Field(description="validation images of each class")
    test: Array = Field(description="test images of each class")
    training_sites: int = Field(description="1 for each site that has training images")

    @classmethod
    def of(cls, manifest: Manifest, classes: int) -> Self:
        labels = {split: labels_of(manifest.of_split(split)) for split in SPLITS}
        counts = {split: np.bincount(each, minlength=classes) for split, each in labels.items()}
        return cls(**counts, training_sites=counts["train"].any().item())

    @classmethod
    def zero(cls, classes: int) -> Self:
        return cls(**dict.fromkeys(SPLITS, np.zeros(classes, np.int64)), training_sites=0)


class Count(SumRequest[Counts, Counts]):
    answered_by, category, stage = Counts, "query", "counting"

    def answer(self, site: SiteRun) -> Counts:
        return Counts.of(site.manifest, len(site.recipe.classes))

    def zero(self, size: Dimensions) -> Counts:
        return Counts.zero(size.classes)

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        yield Example("Once, if any site withholds its figures", cls().answer(rehearsal.site))
