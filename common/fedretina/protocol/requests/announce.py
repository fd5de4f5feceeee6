"""Before a model is sent to be scored: its card, which a site can refuse or answer at once."""

from collections.abc import Iterator
from typing import ClassVar

from pydantic import Field

from fedretina.learning.model import ModelCard
from fedretina.metrics.figures import Json
from fedretina.protocol.request import Dimensions, Example, Rehearsal, Request, SiteRun
from fedretina.protocol.requests.survey import Surveyed
from fedretina.protocol.sent_models import audited, permit_cards, unseen_by_all
from fedretina.settings.operating import columns_of
from fedretina.settings.policy import Policy


class Announce(Request[Surveyed]):
    category, stage, role = "query", "counting", "robustness"
    counted = False
    models: ClassVar[int]

    cards: tuple[ModelCard, ...] = Field(min_length=1, max_length=2)
    group_by: str | None = None
    min_group: int = 0
    # Only an early notice: the sum is judged when it comes.
    masked: bool

    @property
    def hides_sums(self) -> bool:
        return self.masked

    def answer(self, site: SiteRun) -> Surveyed:
        manifest = unseen_by_all([site.unseen(card) for card in self.cards])
        smallest = max(self.min_group, site.min_patients)
        return Surveyed.of(manifest, columns_of(self.group_by), smallest, site)

    def permit(self, policy: Policy, site: SiteRun) -> None:
        permit_cards(policy, self.cards, self.models, self.group_by)

    def particulars(self) -> Json:
        return audited(self.cards) | {"group_by": self.group_by}

    def has_shape(self, reply: Surveyed, size: Dimensions) -> bool:
        return self.group_by is not None or not reply.groups

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        policy = rehearsal.policy
        reply = Surveyed.of(
            rehearsal.manifest, policy.group_columns, policy.min_patients, rehearsal.site
        )
        yield Example(f"When {cls.command} begins", reply, [*reply.groups, *reply.notes])


class AnnounceEvaluation(Announce):
    answered_by, command, models = Surveyed, "evaluate", 1


class AnnounceComparison(Announce):
    answered_by, command, models = Surveyed, "compare", 2
