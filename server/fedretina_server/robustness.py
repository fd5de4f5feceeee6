"""One robustness test from start to end: send the model out, and pool what the sites count."""

from pathlib import Path

from fedretina.core.errors import DataError
from fedretina.core.progress import Progress
from fedretina.features.samples import shifted_views
from fedretina.learning.model import ModelCard
from fedretina.metrics.figures import Json
from fedretina.metrics.shifts import headline_views, pooled_shift_figures, shift_figures
from fedretina.protocol.requests.score_shifts import ScoreShifts
from fedretina.results import documents, warnings
from fedretina.results.folder import Workspace
from fedretina.results.model_file import open_model
from fedretina.settings.commands import RobustnessSettings
from fedretina.settings.pipeline import CLEAN, View
from fedretina_server.sites import Sites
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
    request = ScoreShifts(
        card=card,
        backbone=model.backbone.tensors(),
        head=model.head,
        views=tuple(views),
        seed=settings.seed,
        group_by=settings.group_by,
        group_views=tuple(headline_views(views)),
        min_group=settings.min_group,
    )
    sites = Sites(transport, workspace.run_id, settings, card.classes, model.head.weight.shape[1])
    progress("Scoring at the sites", 0, 1)
    summed = sites.sum(request)
    progress("Scoring at the sites", 1, 1)
    pooled, by_site = summed.total.views, summed.by_site
    notes = warnings.about_sites({name: site["notes"] for name, site in by_site.items()})
    if not pooled[0].observed.confusion.any():
        raise DataError(" ".join(["No site has images to score the model on.", *notes]))
    if len(by_site) < settings.clients:
        notes.append(f"Only {len(by_site)} of {settings.clients} sites took part, by quorum.")
    judged = summed.total.judged == pooled[0].observed.confusion.sum()
    if not judged:
        notes.append("Ungradable images were not counted, because a site's fedretina is older.")
    gradable = summed.total.gradable if judged else ()
    overall = pooled_shift_figures(views, pooled, card.classes, gradable)
    group_views = [views[position] for position in request.group_views]
    documents.Metrics.of_model(
        card,
        notes
        + warnings.about_absences(sites.absences, sites.exchanges)
        + warnings.about_test(pooled[0], card.classes),
        synthetic=any(site["synthetic"] for site in by_site.values()),
        exchanges=sites.exchanges,
        seed=settings.seed,
        model=card,
        test=overall["shifts"]["clean"],
        **overall,
        sites={name: _clean_first(site["figures"]) for name, site in by_site.items()},
        group_by=settings.group_by,
        groups={
            name: _clean_first(shift_figures(group_views, summaries, card.classes))
            for name, summaries in sorted(summed.total.groups.items())
        },
    ).write(workspace.result)


def _clean_first(by_shift: Json) -> Json:
    """The clean figures, with the shifts' below them."""
    return dict(by_shift["shifts"]["clean"]) | by_shift
