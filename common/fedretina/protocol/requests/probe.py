"""Sum each head's validation losses and, if asked, its training loss and gradient."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, shape_of
from fedretina.learning.head import Head
from fedretina.learning.logistic import Gradients, Probed, probe
from fedretina.learning.temperature import LossGrid
from fedretina.metrics.figures import Json
from fedretina.protocol.request import Dimensions, Example, Rehearsal, SiteRun, SumRequest


class Probe(SumRequest[Probed, Probed]):
    answered_by, category, stage = Probed, "train", "rounds"

    heads: tuple[Head, ...]
    class_weights: Array
    gradients: bool = Field(alias="slopes")

    def answer(self, site: SiteRun) -> Probed:
        train = site.examples("train") if self.gradients else None
        return probe(self.heads, train, site.examples("val"), self.class_weights)

    def fits(self, site: SiteRun) -> bool:
        recipe, solver = site.recipe, site.recipe.solver
        head = Head.zeros(len(recipe.classes), site.cache.width(recipe.features))
        return (
            solver.gradients >= self.gradients
            and len(self.heads)
            <= (len(getattr(recipe, solver.candidates)) if solver.candidates else 1)
            and all(shape_of(each) == shape_of(head) for each in self.heads)
        )

    def particulars(self) -> Json:
        return {"heads": len(self.heads), "gradients": self.gradients}

    def zero(self, size: Dimensions) -> Probed:
        bias = np.zeros((len(self.heads), size.classes))
        weight = np.zeros((*bias.shape, size.features))
        gradients = Gradients(mass=0, losses=bias[:, 0], weight=weight, bias=bias)
        grids = (LossGrid.zero(),) * len(self.heads)
        return Probed(gradients=gradients if self.gradients else None, grids=grids)

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        if solvers := rehearsal.strategies(lambda needs: "Probe" in needs.asks):
            descending = rehearsal.strategies(lambda needs: needs.gradients)
            request = cls(
                heads=(rehearsal.head(),) * len(rehearsal.recipe.l2),
                class_weights=rehearsal.class_weights(),
                gradients=bool(descending),
            )
            remarks = [f"`gradients` is sent only under {descending}."] * bool(descending)
            yield Example(f"Each round of {solvers}", request.answer(rehearsal.site), remarks)
