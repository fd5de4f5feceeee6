"""A robustness test: score a model on the site's test images, clean and under each shift."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from fedretina.core.records import Array, Record, Sums, Tensors, shape_of
from fedretina.core.seeding import generator
from fedretina.data.groups import large_groups
from fedretina.data.manifest import Manifest, labels_of, patients_of
from fedretina.encoders.backbone import describe
from fedretina.features.refusals import gradable_by_view
from fedretina.features.samples import shifted_views
from fedretina.learning.head import Head
from fedretina.learning.model import ModelCard
from fedretina.metrics.figures import Json
from fedretina.metrics.shifts import clean_first, shift_figures
from fedretina.metrics.summary import Summary, summarize, zero_summary
from fedretina.protocol.failures import require
from fedretina.protocol.request import (
    Dimensions,
    Example,
    Rehearsal,
    SiteRun,
    SumRequest,
    permit_scoring,
)
from fedretina.settings.pipeline import CLEAN, View
from fedretina.settings.policy import Policy
from fedretina.settings.tasks import TASKS

_SEVERITIES = range(1, 6)
# Each adds some megabytes to every site's reply.
MOST_MASKED_GROUPS = 32


class ShiftSums(Sums):
    # One summary for each view that was asked for.
    views: tuple[Summary, ...]
    groups: dict[str, tuple[Summary, ...]]
    # The same over the gradable images, at the sites that judge theirs, and those sites' images.
    gradable: tuple[Summary, ...]
    judged: int


class ShiftScores(Record):
    wire_name: ClassVar = "Audited"

    views: tuple[Summary, ...]
    groups: dict[str, tuple[Summary, ...]]
    synthetic: bool = Field(description="whether any image is a generated one")
    notes: tuple[str, ...] = Field(description="warnings about the data, as counts")
    gradable: tuple[Summary, ...] = ()
    later_fields = frozenset({"gradable"})


class ScoreShifts(SumRequest[ShiftScores, ShiftSums]):
    wire_name: ClassVar = "Audit"
    answered_by, category, stage, role = ShiftScores, "evaluate", "end", "robustness"

    card: ModelCard
    backbone: Tensors
    head: Head
    # The first is the clean one.
    views: tuple[View, ...]
    seed: int
    group_by: str | None
    # The views that each group is scored in, by position.
    group_views: tuple[int, ...]
    min_group: int
    # Under masks: the names that the sites have agreed on.
    groups: tuple[str, ...] = Field((), max_length=MOST_MASKED_GROUPS)
    later_fields = frozenset({"groups"})

    def answer(self, site: SiteRun) -> ShiftScores:
        card, manifest = self.card, site.unseen(self.card)
        logits = site.score((card, self.backbone, self.head), manifest.pictures(), self.views)
        columns = [] if self.group_by is None else [self.group_by]
        smallest = max(self.min_group, site.min_patients)
        gradable = gradable_by_view(manifest.pictures(), card.pipeline, self.views)
        reply = _scores(
            manifest,
            logits,
            gradable,
            columns,
            smallest,
            self.group_views,
            site.bootstrap_seed(self.seed),
            card.threshold,
        )
        shifts = shift_figures(self.views, reply.views, card.classes, reply.gradable)
        clean = shifts["shifts"]["clean"]
        site.keep_results(card, reply.notes, synthetic=reply.synthetic, test=clean, **shifts)
        return reply

    def permit(self, policy: Policy, site: SiteRun) -> None:
        card, architecture = self.card, self.card.backbone.architecture
        permit_scoring(policy, card, self.group_by)
        views = {CLEAN, *shifted_views(card.pipeline.modality, (), _SEVERITIES)}
        # The fingerprint names a folder of the cache, so it must be the true one.
        sound = (
            describe(architecture, self.backbone) == card.backbone
            and min(card.pipeline.size) > 0
            and self.head.weight.shape[:1] == (len(card.classes),)
            and views >= set(self.views)
            and max(len(self.views), len(self.group_views)) <= len(views)
        )
        require(sound, "recipe", "The model does not match its card, or a view is unknown.")

    def particulars(self) -> Json:
        card, backbone = self.card, self.card.backbone
        model = {"name": backbone.architecture.name, "hash": backbone.fingerprint}
        return {
            "task": card.task,
            "model": model,
            "views": len(self.views),
            "group_by": self.group_by,
        }

    def zero(self, size: Dimensions) -> ShiftSums:
        nothing = (zero_summary(size.classes),) * len(self.views)
        groups = dict.fromkeys(self.groups, nothing[:1] * len(self.group_views))
        return ShiftSums(views=nothing, groups=groups, gradable=nothing, judged=0)

    def dimensions(self, site: SiteRun) -> tuple[Sequence[str], Dimensions]:
        return self.card.classes, Dimensions(*self.head.weight.shape)

    def summand(self, reply: ShiftScores) -> ShiftSums:
        """A site on the first release judges no images."""
        nothing = (zero_summary(len(self.card.classes)),) * len(self.views)
        images = sum(view.observed.confusion.sum() for view in reply.views[:1])
        return ShiftSums(
            views=reply.views,
            groups=reply.groups,
            gradable=reply.gradable or nothing,
            judged=images if reply.gradable else 0,
        )

    def has_shape(self, reply: ShiftScores, size: Dimensions) -> bool:
        """The groups' names are the site's own; the request fixes what each holds."""
        group = (zero_summary(size.classes),) * len(self.group_views)
        expected = self.zero(size).replace(groups=dict.fromkeys(reply.groups, group))
        return shape_of(self.summand(reply)) == shape_of(expected)

    def site_figures(self, reply: ShiftScores, classes: Sequence[str]) -> Json:
        return clean_first(shift_figures(self.views, reply.views, classes, reply.gradable))

    @classmethod
    def preview(cls, rehearsal: Rehearsal) -> Iterator[Example]:
        """The model is the coordinator's, so made-up scores stand in for its own."""
        policy, recipe, manifest = rehearsal.policy, rehearsal.recipe, rehearsal.manifest
        logits = generator("preview").normal(0, 2, (len(manifest.entries), len(recipe.classes)))
        views = range(1 + len(shifted_views(TASKS[recipe.task].modality)))
        reply = _scores(
            manifest,
            [logits for _ in views],
            [np.ones(len(logits), bool) for _ in views],
            policy.group_columns,
            policy.min_patients,
            views,
            1,
            None,
        )
        remarks = [
            "There is one view for each shift; `gradable` leaves out ungradable images.",
            *reply.notes,
        ]
        yield Example("Once in each robustness test", reply, remarks)


def _scores(
    manifest: Manifest,
    logits: Sequence[Array],
    gradable: Sequence[Array],
    columns: Sequence[str],
    min_patients: int,
    group_views: Sequence[int],
    seed: int,
    threshold: float | None,
) -> ShiftScores:
    labels, patients = labels_of(manifest.entries), patients_of(manifest.entries)

    def summaries(views: Sequence[int], rows: Array) -> tuple[Summary, ...]:
        scored = labels[rows], patients[rows]
        return tuple(
            summarize(logits[v][rows], *scored, seed=seed, threshold=threshold) for v in views
        )

    grouped = [large_groups(manifest.entries, column, min_patients) for column in columns]
    return ShiftScores(
        views=summaries(range(len(logits)), np.arange(len(labels))),
        groups={
            k: summaries(group_views, rows) for groups, _ in grouped for k, rows in groups.items()
        },
        gradable=tuple(summaries([view], rows)[0] for view, rows in enumerate(gradable)),
        synthetic=any(picture.synthetic for picture in manifest.pictures()),
        notes=(*manifest.notes, *(note for _, notes in grouped for note in notes)),
    )
