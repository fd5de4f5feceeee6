"""Models, metrics and shifts for notebooks. `fedretina_simulation.api` runs federations."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import cast, get_args

import numpy as np
import pandas as pd

from fedretina.core.errors import InputError, RunError
from fedretina.core.plugins import load_plugins
from fedretina.core.records import Array
from fedretina.data.dataset import read_unlabelled
from fedretina.data.screening import unreadable
from fedretina.imaging import gradability
from fedretina.imaging.picture import Picture, UnreadableImageError
from fedretina.imaging.preprocess import viewed
from fedretina.imaging.shifts.registry import DEFAULT_SEVERITY, SHIFTS, Degrade, Shift
from fedretina.learning.model import StoredModel
from fedretina.metrics.calibration import brier_score, ece, ece_sweep
from fedretina.metrics.discrimination import best_threshold, roc_auc, sensitivity_specificity
from fedretina.results import prediction
from fedretina.results.model_file import open_model
from fedretina.settings.commands import Predicting, RobustnessSettings
from fedretina.settings.fields import validated
from fedretina.settings.pipeline import CLEAN, SIDE, Modality, View
from fedretina.settings.reading import Decoding
from fedretina.settings.recipe import Labelling
from fedretina.settings.tasks import TASKS, Task

__all__ = [
    "InputError",
    "Model",
    "RunError",
    "add_shift",
    "add_task",
    "best_threshold",
    "brier_score",
    "ece",
    "ece_sweep",
    "load_model",
    "roc_auc",
    "sensitivity_specificity",
    "shift_image",
    "why_ungradable",
]

_Path = str | PathLike[str]


@dataclass(frozen=True)
class Model:
    _stored: StoredModel

    @property
    def classes(self) -> tuple[str, ...]:
        return self._stored.card.classes

    @property
    def threshold(self) -> float | None:
        """The probability from which an image is referred; with two classes, the second's."""
        return self._stored.card.threshold

    def predict(self, *paths: _Path | Iterable[_Path], **options: object) -> pd.DataFrame:
        """The table of `fedretina predict`, whose options these are. Paths may come in lists."""
        predicting = validated(Predicting, options, str)
        result = prediction.predict(self._stored, _listed(paths), predicting)
        for finding in result.findings:
            warnings.warn(finding.note, stacklevel=2)
        header, rows = result.answers.table(self._stored.card, flags=predicting.flags)
        return pd.DataFrame(rows, columns=header)


def _listed(given: Iterable[_Path | Iterable[_Path]]) -> list[Path]:
    paths = []
    for item in given:
        several = isinstance(item, Iterable) and not isinstance(item, str | bytes)
        for path in cast(Iterable[object], item if several else [item]):
            if not isinstance(path, str | PathLike):
                kind = type(path).__name__
                raise InputError(f"Give the paths of images or folders, and not {kind} objects.")
            paths.append(Path(path))
    if not paths:
        raise InputError("No path was given. Give image files, or folders of them.")
    return paths


def load_model(run: str | PathLike[str]) -> Model:
    """From a run folder, or its `model.safetensors`."""
    return Model(open_model(Path(run)))


def shift_image(path: str | PathLike[str], shift: str, severity: int = DEFAULT_SEVERITY) -> Array:
    """The image's 8-bit pixels under a shift, as `robustness` has them before preprocessing."""
    load_plugins()
    validated(RobustnessSettings, {"severity": [severity]}, str)
    if shift not in SHIFTS:
        raise InputError(f"shift cannot be {shift!r}: choose one of {', '.join(SHIFTS)}.")
    with _only_picture(path) as picture:
        return viewed(picture, SHIFTS[shift].modality, SIDE, [View(shift, severity)])[0]


def why_ungradable(image: _Path | Array, modality: Modality) -> str | None:
    """The reason for which `predict` would refuse a file, or 8-bit grey or RGB pixels, if any."""
    _check_modality(modality)
    if isinstance(image, str | PathLike):
        with _only_picture(image) as picture:
            pixels = gradability.pixels_to_judge(picture, modality)
    else:
        pixels = np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
            raise InputError(
                f"The pixels are {pixels.dtype} in the shape {pixels.shape}. Give uint8, as "
                "rows × columns or rows × columns × 3."
            )
    reason = gradability.why_ungradable(pixels, modality)
    return reason.value if reason else None


@contextmanager
def _only_picture(path: _Path) -> Iterator[Picture]:
    pictures = read_unlabelled([Path(path)], Decoding()).pictures
    if len(pictures) > 1:
        raise InputError(f"{path} holds {len(pictures)} images. Give a file that holds one.")
    try:
        yield pictures[0]
    except UnreadableImageError as error:
        raise unreadable({pictures[0].path: str(error)}) from None


def add_shift(name: str, modality: Modality, degrade: Degrade) -> None:
    """For a plugin file. `degrade(levels, mask, severity, rng)` returns the new levels."""
    _check_new(name, [CLEAN.shift, *SHIFTS], modality)
    SHIFTS[name] = Shift(modality, degrade)


def add_task(
    name: str, modality: Modality, classes: Sequence[str], synonyms: Mapping[str, str] | None = None
) -> None:
    """For a plugin file. The images are preprocessed as for the built-in task of that modality."""
    _check_new(name, TASKS, modality)
    like = TASKS["oct" if modality == "oct" else "dr"]
    checked = validated(Labelling, {"classes": classes}, str).classes
    TASKS[name] = Task(checked, modality, like.preprocess, like.pooling, dict(synonyms or {}))


def _check_new(name: str, taken: Collection[str], modality: str) -> None:
    if name in taken or not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise InputError(f"{name!r} must be a new name of small letters, digits and hyphens.")
    _check_modality(modality)


def _check_modality(modality: str) -> None:
    if modality not in get_args(Modality):
        raise InputError(f"The modality cannot be {modality!r}: choose fundus or oct.")
