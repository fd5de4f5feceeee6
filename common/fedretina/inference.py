"""A stored model at work on image files."""

from collections.abc import Sequence
from pathlib import Path

from fedretina.data.files import identify, image_files
from fedretina.errors import DataError
from fedretina.features.scoring import logits_of, probabilities_of
from fedretina.models.stored import open_model
from fedretina.progress import Progress
from fedretina.runs.folder import check_file_free
from fedretina.runs.tables import prediction_table, write_csv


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
