"""`predict`: a stored model at work on image files."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedretina.core.errors import InputError
from fedretina.core.ownership import MAPS_INVENTORY, Inventory, in_the_way
from fedretina.core.progress import Progress, silent
from fedretina.core.records import Array
from fedretina.core.storage import standing_in, writing_to
from fedretina.data.dataset import Unlabelled, read_unlabelled
from fedretina.data.manifest import Finding
from fedretina.data.outputs import is_released_map
from fedretina.imaging.picture import Picture
from fedretina.imaging.png import png_names
from fedretina.learning.model import StoredModel, logits_of, probabilities_of
from fedretina.results.folder import check_file_free, check_spared
from fedretina.results.kinds import PREDICTIONS_TABLE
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
    found = read_unlabelled(paths, predicting, progress, model.card.pipeline.modality)
    return _scored(model, found, predicting, progress)


def _scored(
    model: StoredModel, found: Unlabelled, predicting: Predicting, progress: Progress
) -> Predictions:
    if predicting.precision:
        pipeline = model.card.pipeline.replace(precision=predicting.precision)
        model = replace(model, card=model.card.replace(pipeline=pipeline))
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
    check_file_free(out, overwrite=overwrite, kind=PREDICTIONS_TABLE)
    if explain:
        _check_maps_folder(explain, out, overwrite)
    model = open_model(run)
    found = read_unlabelled(paths, predicting, progress, model.card.pipeline.modality)
    if explain:
        _check_map_names(explain, png_names(found.pictures), paths)
    predictions = _scored(model, found, predicting, progress)
    write_csv(out, *prediction_table(predictions.paths, predictions.probabilities, model.card))
    if explain:
        _write_maps(model, predictions.pictures, explain, predicting.device, progress)
    return predictions


def _check_maps_folder(folder: Path, out: Path, overwrite: bool) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)) or folder.resolve() == out.resolve():
        raise InputError(f"Cannot write to {folder}. Name another folder with --explain.")
    if not overwrite and any(path.name != MAPS_INVENTORY for path in folder.glob("*")):
        raise InputError(f"{folder} is not empty. Name another with --explain, or add --overwrite.")


def _check_map_names(folder: Path, names: Sequence[str], inputs: Sequence[Path]) -> None:
    taken = [folder / name for name in names if os.path.lexists(folder / name)]
    own = Inventory(folder, MAPS_INVENTORY)
    listed, unchanged = own.names(), own.unchanged()
    for path in taken:
        if not (path.name in unchanged if path.name in listed else is_released_map(path)):
            raise in_the_way(path)
    check_spared(taken, inputs, option="--explain")


def _write_maps(
    model: StoredModel, pictures: Sequence[Picture], folder: Path, device: str, progress: Progress
) -> None:
    """They are drawn aside, so that the inventory knows each before it is in place."""
    from fedretina.results.explanation import write_explanations

    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        aside = tempfile.TemporaryDirectory(prefix=".fedretina-", dir=folder)
    with aside, standing_in(Path(aside.name), folder):
        maps = write_explanations(model, pictures, Path(aside.name), device, progress)
        Inventory(folder, MAPS_INVENTORY).add((path.name, path) for path in maps)
        with writing_to(folder):
            for path in maps:
                path.replace(folder / path.name)


def _by_volume(each: Predictions) -> Predictions:
    rows: dict[str, list[int]] = {}
    for row, picture in enumerate(each.pictures):
        rows.setdefault(picture.volume or picture.path, []).append(row)
    means = np.array([each.probabilities[own].mean(axis=0) for own in rows.values()])
    return replace(each, paths=list(rows), probabilities=means)
