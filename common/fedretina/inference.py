"""A stored model at work on image files."""

from collections.abc import Sequence
from pathlib import Path

from scipy.special import softmax

from fedretina.data.files import identify, image_files
from fedretina.data.manifest import Picture
from fedretina.errors import DataError
from fedretina.features.cache import FeatureCache
from fedretina.models.stored import StoredModel, open_model
from fedretina.progress import Progress, silent
from fedretina.records import Array
from fedretina.runs.folder import check_file_free
from fedretina.runs.tables import prediction_table, write_csv


def logits_of(
    model: StoredModel, pictures: Sequence[Picture], device: str, progress: Progress = silent
) -> Array:
    cache = FeatureCache(model.backbone, model.card.preprocess, model.card.precision)
    cache.fill(pictures, device, progress)
    return model.head.logits(cache.rows(pictures, model.card.features))


def probabilities_of(logits: Array) -> Array:
    return softmax(logits, axis=1) if len(logits) else logits


def predict_to_csv(
    run: Path, paths: Sequence[Path], out: Path, *, device: str, overwrite: bool, progress: Progress
) -> int:
    """Writes a row for each image file, and for each one below a folder; returns how many."""
    check_file_free(out, overwrite=overwrite)
    model = open_model(run)
    pictures = identify([file for path in paths for file in _files(path)])
    probabilities = probabilities_of(logits_of(model, pictures, device, progress))
    write_csv(out, *prediction_table([p.path for p in pictures], probabilities, model.card))
    return len(pictures)


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise DataError(f"{path} does not exist. Give image files, or folders of them.")
    return image_files(path) if path.is_dir() else [path]
