"""Sum the training features and, given class weights, their second moments."""

from collections.abc import Iterator

import numpy as np

from fedretina.core.records import Array
from fedretina.learning.head import FeatureSums
from fedretina.learning.moments import Moments, Scatter, moments_of
from fedretina.metrics.figures import Json
from fedretina.protocol.failures import BadRequestError, require
from fedretina.protocol.request import Dimensions, Example, Rehearsal, SiteRun, SumRequest
from fedretina.settings.policy import Policy


class Describe(SumRequest[Moments, Moments]):
    answered_by, category, stage = Moments, "query", "before training"

    class_weights: Array | None = None

    def answer(self, site: SiteRun) -> Moments:
        if self.class_weights is not None and not site.second_moments:
            raise BadRequestError("This site sends no second moments, and told the coordinator so.")
        return moments_of(site.examples("train"), self.class_weights)

    def permit(self, policy: Policy, site: SiteRun) -> None:
        allowed = self.class_weights is None or policy.second_moments
        require(allowed, "second-moments", "Second moments are not allowed.")
        super().permit(policy, site)

    def fits(self, site: SiteRun) -> bool:
        return self.class_weights is None or site.recipe.solver.second_moments != "unused"

    def particulars(self) -> Json:
        return {"second_moments": self.class_weights is not None}

    def zero(self, size: Dimensions) -> Moments:
        each = np.zeros(size.features)
        scatter = Scatter(
            class_counts=np.zeros(size.classes, np.int64),
            class_totals=np.zeros((size.classes, size.features)),
            products=np.zeros(size.features * (size.features + 1) // 2),
        )
        return Moments(
            features=FeatureSums(count=0, total=each, squares=each),
            scatter=None if self.class_weights is None else scatter,
        )

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        solvers = rehearsal.strategies(lambda needs: needs.second_moments != "unused")
        second = bool(solvers) and rehearsal.policy.second_moments
        request = cls(class_weights=rehearsal.class_weights() if second else None)
        remarks = [f"`scatter` is sent only when a head is solved ({solvers})."] * second
        yield Example("Once, before training", request.answer(rehearsal.site), remarks)
