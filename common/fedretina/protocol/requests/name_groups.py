"""Before training with `--group-by`: name the groups of test patients that will be reported."""

from collections.abc import Iterator, Sequence

from pydantic import Field

from fedretina.core.records import Record
from fedretina.data.groups import reported_groups
from fedretina.metrics.figures import Json
from fedretina.protocol.request import (
    Dimensions,
    Example,
    Rehearsal,
    Request,
    SiteRun,
    permit_groups,
)
from fedretina.settings.operating import columns_of
from fedretina.settings.policy import Policy


class GroupNames(Record):
    groups: tuple[str, ...] = Field(description="the names of the groups that are large enough")
    notes: tuple[str, ...] = Field(description="how many images are in no such group")


class NameGroups(Request[GroupNames]):
    answered_by, category, stage = GroupNames, "query", "counting"
    counted = False

    group_by: str
    min_group: int
    masked: bool

    @property
    def hides_sums(self) -> bool:
        return self.masked

    def answer(self, site: SiteRun) -> GroupNames:
        return _named(site, columns_of(self.group_by), self.min_group)

    def permit(self, policy: Policy, site: SiteRun) -> None:
        super().permit(policy, site)
        permit_groups(policy, self.group_by)

    def particulars(self) -> Json:
        return {"group_by": self.group_by}

    def has_shape(self, reply: GroupNames, size: Dimensions) -> bool:
        return True

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        if columns := rehearsal.policy.group_columns:
            reply = _named(rehearsal.site, columns, 0)
            yield Example("Once, in a run with --group-by", reply, [*reply.groups, *reply.notes])


def _named(site: SiteRun, columns: Sequence[str], min_group: int) -> GroupNames:
    groups, notes = reported_groups(site.manifest, columns, max(min_group, site.min_patients))
    return GroupNames(groups=tuple(groups), notes=tuple(notes) * site.trust.share_figures)
