"""`evaluate`: a trained model on other folders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedretina.core.errors import DataError
from fedretina.core.progress import Progress, silent
from fedretina.core.records import Array, total
from fedretina.data.manifest import Manifest, labels_of, patients_of
from fedretina.features.refusals import gradable_by_view
from fedretina.learning.model import ModelCard, logits_of, probabilities_of, unfamiliar
from fedretina.metrics.curves import curves
from fedretina.metrics.figures import Json, figures, with_refusals
from fedretina.metrics.summary import Summary, summarize
from fedretina.report import write_report
from fedretina.results import warnings
from fedretina.results.documents import Metrics
from fedretina.results.folder import check_free, inputs_of, staged
from fedretina.results.model_file import open_model
from fedretina.results.tables import write_findings, write_test_predictions
from fedretina.settings.commands import Scoring
from fedretina.settings.pipeline import CLEAN
from fedretina.settings.reading import Reading
from fedretina_client.fitted import unseen_images
from fedretina_simulation.sites import pooled, site_names


def evaluate(
    run: Path,
    data: Sequence[Path],
    out: Path,
    scoring: Scoring,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> None:
    model = open_model(run)
    card = model.card
    inputs = [run, model.backbone.path, *data, *inputs_of(scoring)]
    check_free(out, overwrite=overwrite, inputs=inputs)
    sites, left_out = unseen_sites(run, card, data, scoring, progress)

    def described(everything: Summary, rest: Summary) -> Json:
        return figures(everything, card.classes) | with_refusals(everything, rest, card.classes)

    with staged(out, overwrite=overwrite) as folder:
        logits = {
            n: logits_of(model, m.pictures(), scoring.device, progress) for n, m in sites.items()
        }
        summaries = {n: _summaries(card, m, logits[n], scoring.seed) for n, m in sites.items()}
        test, gradable = total(summaries.values())
        entries = [entry for manifest in sites.values() for entry in manifest.entries]
        flagged = unfamiliar(model, [entry.picture for entry in entries])
        probabilities = probabilities_of(np.concatenate(list(logits.values())))
        write_test_predictions(folder, entries, probabilities, card)
        write_findings(folder, pooled(sites).details)
        Metrics.of_model(
            card,
            warnings.about_sites({name: m.notes for name, m in sites.items()})
            + warnings.about_unfamiliar(flagged)
            + warnings.about_test(test, card.classes),
            synthetic=any(entry.picture.synthetic for entry in entries),
            exchanges=0,
            seed=scoring.seed,
            left_out=left_out,
            unfamiliar=int(flagged.sum()) if model.familiarity else None,
            model=card,
            test=described(test, gradable) | {"curves": curves(test.observed, card.classes)},
            sites={name: described(*pair) for name, pair in summaries.items()},
        ).write(folder)
    write_report(out)


def _summaries(
    card: ModelCard, manifest: Manifest, logits: Array, seed: int
) -> tuple[Summary, Summary]:
    """Of all the images, and of the gradable ones."""
    scored = logits, labels_of(manifest.entries), patients_of(manifest.entries)
    (gradable,) = gradable_by_view(manifest.pictures(), card.pipeline, [CLEAN])
    return (
        summarize(*scored, seed=seed, threshold=card.threshold),
        summarize(*(each[gradable] for each in scored), seed=seed, threshold=card.threshold),
    )


def unseen_sites(
    run: Path, card: ModelCard, data: Sequence[Path], reading: Reading, progress: Progress = silent
) -> tuple[dict[str, Manifest], int]:
    """Each folder's test images that the model was not fitted on, and how many others there are."""
    sites, left_out = {}, 0
    for name, folder in zip(site_names(data), data, strict=True):
        sites[name], count = unseen_images(folder, reading, card, run, progress)
        left_out += count
    if not any(manifest.entries for manifest in sites.values()):
        raise DataError(
            f"The model was fitted on all {left_out} images, or on their patients. Give it others."
        )
    return sites, left_out
