"""One robustness test from start to end: send the model out, and pool what the sites count."""

from collections.abc import Sequence
from pathlib import Path

from fedretina.core.errors import DataError
from fedretina.core.progress import Progress
from fedretina.features.samples import shifted_views
from fedretina.learning.model import ModelCard
from fedretina.metrics.figures import Json
from fedretina.metrics.summary import Summary
from fedretina.protocol.checks import Dimensions
from fedretina.protocol.messages import Audit
from fedretina.results import documents, warnings
from fedretina.results.folder import Workspace
from fedretina.results.model_file import open_model
from fedretina.results.robustness import headline_views, pooled_shift_figures, shift_figures
from fedretina.settings.commands import RobustnessSettings
from fedretina.settings.pipeline import CLEAN, View
from fedretina_server.sites import Sites, total
from fedretina_server.transport import Transport


def robustness_views(card: ModelCard, settings: RobustnessSettings) -> list[View]:
    return [
        CLEAN,
        *shifted_views(card.pipeline.modality, settings.shifts, sorted(settings.severity)),
    ]


def coordinate_robustness(
    run: Path,
    settings: RobustnessSettings,
    transport: Transport,
    workspace: Workspace,
    progress: Progress,
) -> None:
    model = open_model(run)
    card, views = model.card, robustness_views(model.card, settings)
    request = Audit(
        card=card,
        backbone=model.backbone.tensors(),
        head=model.head,
        views=tuple(views),
        seed=settings.seed,
        group_by=settings.group_by,
        group_views=tuple(headline_views(views)),
        min_group=settings.min_group,
    )
    dimensions = Dimensions(*model.head.weight.shape)
    sites = Sites(transport, workspace.run_id, settings, dimensions)
    progress("Scoring at the sites", 0, 1)
    replies = sites.introduce(request)
    progress("Scoring at the sites", 1, 1)

    notes = warnings.about_sites({name: reply.notes for name, reply in replies.items()})
    pooled = _pooled([reply.views for reply in replies.values()])
    if not pooled[0].observed.confusion.any():
        raise DataError(" ".join(["No site has images to score the model on.", *notes]))
    if len(replies) < settings.clients:
        notes.append(f"Only {len(replies)} of {settings.clients} sites took part, by quorum.")

    def results(summaries: Sequence[Summary], shown: Sequence[View] = views) -> Json:
        """The clean figures, with the shifts' below them."""
        by_shift = shift_figures(shown, summaries, card.classes)
        return dict(by_shift["shifts"]["clean"]) | by_shift

    def group(name: str) -> Json:
        parts = [reply.groups[name] for reply in replies.values() if name in reply.groups]
        return results(_pooled(parts), [views[position] for position in request.group_views])

    overall = pooled_shift_figures(views, pooled, card.classes)
    groups = sorted({name for reply in replies.values() for name in reply.groups})
    documents.Metrics.of_model(
        card,
        notes
        + warnings.about_absences(sites.absences, sites.exchanges)
        + warnings.about_test(pooled[0], card.classes),
        synthetic=any(reply.synthetic for reply in replies.values()),
        exchanges=sites.exchanges,
        seed=settings.seed,
        model=card,
        test=overall["shifts"]["clean"],
        **overall,
        sites={name: results(reply.views) for name, reply in replies.items()},
        group_by=settings.group_by,
        groups={name: group(name) for name in groups},
    ).write(workspace.result)


def _pooled(by_site: Sequence[Sequence[Summary]]) -> list[Summary]:
    return [total(summaries) for summaries in zip(*by_site, strict=True)]
