"""A masked robustness test's first request: name the groups, so that every sum has one shape."""

from collections.abc import Iterator, Sequence
from typing import Self

from pydantic import Field

from fedretina.core.records import Record
from fedretina.data.groups import reported_groups
from fedretina.data.manifest import Manifest
from fedretina.learning.model import ModelCard
from fedretina.metrics.figures import Json
from fedretina.protocol.request import (
    Dimensions,
    Example,
    Rehearsal,
    Request,
    SiteRun,
    permit_groups,
    permit_scoring,
)
from fedretina.settings.operating import columns_of
from fedretina.settings.policy import Policy


class Surveyed(Record):
    groups: tuple[str, ...] = Field(description="the names of the groups that are large enough")
    synthetic: bool = Field(description="whether any image is a generated one")
    notes: tuple[str, ...] = Field(description="warnings about the data, as counts")

    @classmethod
    def of(cls, manifest: Manifest, columns: Sequence[str], smallest: int, site: SiteRun) -> Self:
        groups, notes = reported_groups(manifest, columns, smallest)
        return cls(
            groups=tuple(groups),
            synthetic=any(picture.synthetic for picture in manifest.pictures()),
            notes=(*manifest.notes, *notes) if site.trust.share_figures else (),
        )


class Survey(Request[Surveyed]):
    answered_by, category, stage, role = Surveyed, "query", "counting", "robustness"
    counted = False

    card: ModelCard
    group_by: str | None
    min_group: int

    @property
    def hides_sums(self) -> bool:
        return True

    def answer(self, site: SiteRun) -> Surveyed:
        smallest = max(self.min_group, site.min_patients)
        return Surveyed.of(site.unseen(self.card), columns_of(self.group_by), smallest, site)

    def permit(self, policy: Policy, site: SiteRun) -> None:
        permit_scoring(policy, self.card)
        permit_groups(policy, self.group_by)

    def particulars(self) -> Json:
        return {"task": self.card.task, "group_by": self.group_by}

    def has_shape(self, reply: Surveyed, size: Dimensions) -> bool:
        return self.group_by is not None or not reply.groups

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        policy, manifest = rehearsal.policy, rehearsal.manifest
        reply = Surveyed.of(manifest, policy.group_columns, policy.min_patients, rehearsal.site)
        yield Example("When a masked robustness test begins", reply, [*reply.groups, *reply.notes])
