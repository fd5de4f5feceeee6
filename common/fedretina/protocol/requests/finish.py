"""A run's last request: take the final model, and score it on test patients, once."""

from collections.abc import Iterator, Sequence

from fedretina.core.records import Record, Sums, Tensors, shape_of
from fedretina.encoders.backbone import describe
from fedretina.learning.familiarity import Familiarity
from fedretina.learning.logistic import fit_alone
from fedretina.learning.model import ModelCard
from fedretina.learning.scope import backbone_part
from fedretina.metrics.figures import Json, figures, without_joining
from fedretina.metrics.summary import Summary, zero_summary
from fedretina.protocol.request import Dimensions, Example, Rehearsal, SiteRun, SumRequest


class Tested(Record):
    shared: Summary
    # The same patients, scored by a head made from this site's images alone.
    alone: Summary | None


class FinalSums(Sums):
    shared: Summary
    # Both models, at the sites that could fit a head alone.
    compared: Summary
    alone: Summary


class Finish(SumRequest[Tested, FinalSums]):
    answered_by, category, stage = Tested, "evaluate", "end"

    card: ModelCard
    parameters: Tensors
    alone: bool
    familiarity: Familiarity | None = None
    later_fields = frozenset({"familiarity"})

    def answer(self, site: SiteRun) -> Tested:
        train, test = site.examples("train"), site.examples("test")
        seed = site.bootstrap_seed(site.recipe.seed)
        logits, alone = site.take_model(self.card, self.parameters, self.familiarity), None
        shared = test.summary(logits, seed=seed, threshold=self.card.threshold)
        if self.alone and len(train) and len(test):
            own, threshold = fit_alone(train, site.examples("val"), site.recipe)
            alone = test.summary(own.logits(test.rows), seed=seed, threshold=threshold)
        site.end(self.card, shared, alone)
        return Tested(shared=shared, alone=alone)

    def fits(self, site: SiteRun) -> bool:
        card, recipe, backbone = self.card, site.recipe, site.cache.backbone
        tensors = backbone.tensors() | backbone_part(self.parameters)
        return (
            shape_of(self.parameters) == site.parameter_shapes()
            and (card.task, card.classes) == (recipe.task, recipe.classes)
            and (card.pipeline, card.features) == (site.cache.pipeline, recipe.features)
            and card.backbone == describe(backbone.spec.architecture, tensors)
        )

    def zero(self, size: Dimensions) -> FinalSums:
        nothing = zero_summary(size.classes)
        return FinalSums(shared=nothing, compared=nothing, alone=nothing)

    def summand(self, reply: Tested) -> FinalSums:
        nothing = zero_summary(len(self.card.classes))
        compared = reply.shared if reply.alone else nothing
        return FinalSums(shared=reply.shared, compared=compared, alone=reply.alone or nothing)

    def site_figures(self, reply: Tested, classes: Sequence[str]) -> Json:
        alone = reply.alone and without_joining(reply.shared, reply.alone, classes)
        return figures(reply.shared, classes) | {"alone": alone}

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        cache = rehearsal.site.cache
        card = ModelCard(
            **rehearsal.recipe.model_dump(include={"task", "classes", "features"}),
            run_id="preview",
            pipeline=cache.pipeline,
            backbone=cache.backbone.spec,
            threshold=None,
            synthetic=False,
        )
        request = cls(card=card, parameters=rehearsal.head().tensors(), alone=True)
        yield Example("Once, when a run ends", request.answer(rehearsal.site))
