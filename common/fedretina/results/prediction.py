"""`predict`: a stored model at work on image files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedretina.core.errors import InputError
from fedretina.core.progress import Progress, silent
from fedretina.core.records import Array
from fedretina.data.dataset import read_unlabelled
from fedretina.data.manifest import Finding
from fedretina.imaging.picture import Picture
from fedretina.learning.model import StoredModel, logits_of, probabilities_of
from fedretina.results.folder import check_file_free
from fedretina.results.model_file import open_model
from fedretina.results.tables import prediction_table, write_csv
from fedretina.settings.commands import Predicting

_SYNTHETIC = Finding("The model learnt from synthetic images, so it says nothing about real eyes.")
_DILUTED = Finding(
    "Each volume has the mean over all its frames, in which a small lesion can be lost. "
    "--frames central:N keeps to the middle ones."
)


@dataclass(frozen=True)
class Predictions:
    # A path for each row of probabilities.
    paths: list[str]
    probabilities: Array
    # What the model saw, which is more than the rows if volumes were averaged.
    pictures: list[Picture]
    findings: list[Finding]


def predict(
    model: StoredModel, paths: Sequence[Path], predicting: Predicting, progress: Progress = silent
) -> Predictions:
    """A row for each image or frame in the files, and in those below the folders."""
    if predicting.precision:
        pipeline = model.card.pipeline.replace(precision=predicting.precision)
        model = replace(model, card=model.card.replace(pipeline=pipeline))
    found = read_unlabelled(paths, predicting, progress)
    pictures = found.pictures
    probabilities = probabilities_of(logits_of(model, pictures, predicting.device, progress))
    findings = [*[_SYNTHETIC] * model.card.synthetic, *found.findings]
    each = Predictions([p.path for p in pictures], probabilities, pictures, findings)
    if not predicting.per_volume:
        return each
    if not predicting.frames and any(picture.volume for picture in pictures):
        each = replace(each, findings=[*each.findings, _DILUTED])
    return _by_volume(each)


def predict_to_csv(
    run: Path,
    paths: Sequence[Path],
    out: Path,
    predicting: Predicting,
    *,
    explain: Path | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Predictions:
    check_file_free(out, overwrite=overwrite)
    if (
        explain
        and explain.exists()
        and not overwrite
        and (explain.is_file() or any(explain.iterdir()))
    ):
        raise InputError(
            f"{explain} is not empty. Name another with --explain, or add --overwrite."
        )
    model = open_model(run)
    predictions = predict(model, paths, predicting, progress)
    write_csv(out, *prediction_table(predictions.paths, predictions.probabilities, model.card))
    if explain:
        from fedretina.results.explanation import write_explanations

        write_explanations(model, predictions.pictures, explain, predicting.device, progress)
    return predictions


def _by_volume(each: Predictions) -> Predictions:
    rows: dict[str, list[int]] = {}
    for row, picture in enumerate(each.pictures):
        rows.setdefault(picture.volume or picture.path, []).append(row)
    means = np.array([each.probabilities[own].mean(axis=0) for own in rows.values()])
    return replace(each, paths=list(rows), probabilities=means)
