"""Score the chosen model on validation patients, for its temperature and its threshold."""

from collections.abc import Iterator

from fedretina.core.records import Array, Sums, Tensors, shape_of
from fedretina.learning.head import Scaling
from fedretina.learning.temperature import LossGrid
from fedretina.metrics.summary import Tally, tally, zero_tally
from fedretina.protocol.request import Dimensions, Example, Rehearsal, SiteRun, SumRequest


class Validated(Sums):
    tally: Tally
    grid: LossGrid


class Validate(SumRequest[Validated, Validated]):
    answered_by, category, stage = Validated, "evaluate", "after training"

    parameters: Tensors
    class_weights: Array

    def answer(self, site: SiteRun) -> Validated:
        val = site.examples("val")
        logits = site.learner(self.parameters, Scaling.identity(val.rows.width)).logits(val)
        grid = LossGrid.over(logits, val.labels, self.class_weights)
        return Validated(tally=tally(logits, val.labels), grid=grid)

    def fits(self, site: SiteRun) -> bool:
        return shape_of(self.parameters) == site.parameter_shapes()

    def zero(self, size: Dimensions) -> Validated:
        return Validated(tally=zero_tally(size.classes), grid=LossGrid.zero())

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        request = cls(
            parameters=rehearsal.head().tensors(), class_weights=rehearsal.class_weights()
        )
        yield Example("Once or twice, after training", request.answer(rehearsal.site))
