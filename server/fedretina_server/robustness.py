"""One robustness test from start to end: send the model out, and pool what the sites count."""

from collections.abc import Mapping
from pathlib import Path

from fedretina.core.errors import DataError, InputError
from fedretina.core.progress import Progress, announce
from fedretina.features.samples import shifted_views
from fedretina.learning.model import ModelCard
from fedretina.metrics.shifts import (
    clean_first,
    headline_views,
    pooled_shift_figures,
    shift_figures,
)
from fedretina.protocol.requests.score_shifts import MOST_MASKED_GROUPS, ScoreShifts, ShiftScores
from fedretina.protocol.requests.survey import Survey, Surveyed
from fedretina.results import documents, warnings
from fedretina.results.folder import Workspace
from fedretina.results.model_file import open_model
from fedretina.settings.commands import RobustnessSettings
from fedretina.settings.pipeline import CLEAN, View
from fedretina_server.levels import Federation, planned_privacy, without_older_sites
from fedretina_server.sites import NotUnderstoodError, Sites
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
    federation: Federation | None = None,
) -> None:
    """Without a federation, the test is a simulation."""
    privacy = planned_privacy(settings, federation)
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
    # Scoring reads every image, whether or not it is the first request.
    patient = settings.replace(reply_timeout=settings.prepare_timeout)
    sites = Sites(transport, workspace.run_id, patient, card.classes, model.head.weight.shape[1])
    surveys: Mapping[str, Surveyed | ShiftScores] = {}
    if privacy.level != "open":
        try:
            survey = Survey(card=card, group_by=settings.group_by, min_group=settings.min_group)
            surveys = sites.each(survey)
        except NotUnderstoodError as error:
            privacy = without_older_sites(settings, error.names)
        else:
            request = request.replace(groups=_agreed_groups(surveys))
            privacy = sites.mask(federation)
    if settings.clients > 1 or federation:
        announce(progress, str(privacy))
    progress("Scoring at the sites", 0, 1)
    if sites.masked:
        summed = sites.sum(request)
    else:
        surveys = replies = sites.each(request)
        summed = sites.add_up(request, replies)
    progress("Scoring at the sites", 1, 1)
    pooled, by_site = summed.total.views, summed.by_site
    notes = warnings.about_sites({name: site.notes for name, site in surveys.items()})
    notes += warnings.about_withholding([name for name, shared in by_site.items() if not shared])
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
        synthetic=any(site.synthetic for site in surveys.values()),
        privacy=privacy,
        exchanges=sites.exchanges,
        seed=settings.seed,
        model=card,
        test=overall["shifts"]["clean"],
        **overall,
        sites={name: shared or None for name, shared in by_site.items()},
        group_by=settings.group_by,
        groups={
            name: clean_first(shift_figures(group_views, summaries, card.classes))
            for name, summaries in sorted(summed.total.groups.items())
        },
    ).write(workspace.result)


def _agreed_groups(surveys: Mapping[str, Surveyed | ShiftScores]) -> tuple[str, ...]:
    names = sorted({name for site in surveys.values() for name in site.groups})
    if len(names) > MOST_MASKED_GROUPS:
        raise InputError(
            f"--group-by gives {len(names)} groups, and a masked test holds {MOST_MASKED_GROUPS}. "
            "Raise --min-group, or choose another column."
        )
    return tuple(names)
