"""A site's data as it was frozen when the run began."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import numpy as np

from fedretina.core.processes import in_child
from fedretina.core.records import Record, read_record, write_record
from fedretina.core.rows import Rows
from fedretina.core.storage import write_atomically
from fedretina.data.manifest import Manifest, Split, labels_of, patients_of
from fedretina.encoders.backbone import Backbone, open_backbone
from fedretina.features.cache import FeatureCache, Layer, Sample
from fedretina.features.samples import samples_by_split
from fedretina.learning.examples import Examples
from fedretina.learning.scope import input_layer
from fedretina.settings.recipe import Recipe

FILE_NAME = "frozen.safetensors"
_ROWS, _ROWS_DIGEST = "rows.bin", "rows.sha256"


class Frozen(Record):
    format: Literal[1] = 1
    recipe: Recipe
    backbone_path: str
    manifest: Manifest
    second_moments: bool

    def cache(self) -> FeatureCache:
        return cache_for(open_backbone(Path(self.backbone_path)), self.recipe)

    def save(self, folder: Path, device: str) -> None:
        """The rows are gathered now, under the first request's longer deadline."""
        release_rows(folder)
        _gather_rows(self, folder, device)
        write_record(folder / FILE_NAME, self)


def read_frozen(folder: Path) -> Frozen:
    return read_record(Frozen, folder / FILE_NAME)


def without_rare_classes(manifest: Manifest, classes: Sequence[str], minimum: int) -> Manifest:
    """A sum over few patients shows their images, so such a class is not fitted on at all."""
    patients: dict[int, set[str]] = {e.label: set() for e in manifest.of_split("train", "val")}
    for entry in manifest.of_split("train"):
        patients[entry.label].add(entry.patient)
    rare = [label for label in sorted(patients) if len(patients[label]) < minimum]
    notes = [
        f"{classes[label]} has fewer than {minimum} training patients at the site, so its images "
        "were left out of training there."
        for label in rare
    ]
    kept = tuple(e for e in manifest.entries if e.split == "test" or e.label not in rare)
    return manifest.keeping(kept, "rare-class").replace(notes=(*manifest.notes, *notes))


def manifest_hash(manifest: Manifest, run_id: str) -> str:
    digest = hashlib.sha256(run_id.encode())
    for entry in manifest.entries:
        digest.update(
            ascii((entry.picture.digest, entry.label, entry.patient, entry.split)).encode()
        )
    return digest.hexdigest()


def cache_for(backbone: Backbone, recipe: Recipe) -> FeatureCache:
    return FeatureCache(backbone, backbone.spec.architecture.pipeline(recipe))


def needed_by(recipe: Recipe, manifest: Manifest) -> tuple[list[Sample], list[Layer]]:
    """What the cache must hold for a run."""
    samples = [each for split in samples_by_split(manifest, recipe).values() for each in split]
    return samples, sorted({"features", input_layer(recipe)})


def _gather_rows(frozen: Frozen, folder: Path, device: str) -> None:
    """In the cache a site's rows lie among others'. Side by side they cost less time and memory."""
    recipe, cache = frozen.recipe, frozen.cache()
    samples, layers = needed_by(recipe, frozen.manifest)
    if unseen := cache.missing(samples, layers):
        # A site's process may run for months. Where it needs no torch, a child imports it instead.
        fill = partial(cache.fill, unseen, device, layers=layers)
        if recipe.scope == "head" and "torch" not in sys.modules:
            in_child(fill)
        else:
            fill()
    if samples:
        cache.copy_out(samples, recipe.features, folder / _ROWS)
        write_atomically(folder / _ROWS_DIGEST, _rows_digest(folder))


def _rows_are_whole(folder: Path) -> bool:
    try:
        return _rows_digest(folder) == (folder / _ROWS_DIGEST).read_bytes()
    except FileNotFoundError:
        return False


def _rows_digest(folder: Path) -> bytes:
    state = (folder / _ROWS).stat()
    return _digest(folder / _ROWS, state.st_ino, state.st_size, state.st_mtime_ns)


@lru_cache(maxsize=256)
def _digest(path: Path, *_state: int) -> bytes:
    """Once in each process, and again if the file has changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def release_rows(folder: Path) -> None:
    (folder / _ROWS).unlink(missing_ok=True)


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe
    cache: FeatureCache
    second_moments: bool
    _folder: Path
    # By split: where its rows begin, and its examples, which hold no features.
    _splits: dict[Split, tuple[int, Examples]]

    def examples(self, split: Split, device: str) -> Examples:
        """Mapped anew for each use, so that a worker holds one site's rows at a time."""
        (first, examples), width = self._splits[split], self.cache.width(self.recipe.features)
        values = np.empty((0, width), np.float32)
        if len(examples):
            if not _rows_are_whole(self._folder):
                _gather_rows(read_frozen(self._folder), self._folder, device)
            start, shape = first * width * values.itemsize, (len(examples), width)
            values = np.asarray(np.memmap(self._folder / _ROWS, np.float32, "r", start, shape))
        return replace(examples, rows=Rows(values, np.arange(len(examples))))


def open_prepared(folder: Path) -> Prepared:
    # A resumed run freezes its manifest again.
    return _open(folder, (folder / FILE_NAME).stat().st_mtime_ns)


# A Ray worker serves many messages of many sites; an entry is only a few arrays of numbers.
@lru_cache(maxsize=256)
def _open(folder: Path, written: int) -> Prepared:
    frozen = read_frozen(folder)
    recipe, cache, layer = frozen.recipe, frozen.cache(), input_layer(frozen.recipe)
    splits, first, no_rows = {}, 0, cache.rows([], recipe.features)
    for split, samples in samples_by_split(frozen.manifest, recipe).items():
        entries = frozen.manifest.of_split(split)
        about = labels_of(entries), patients_of(entries), np.array([e.eye for e in entries], str)
        # Each view repeats its split's images.
        labels, patients, eyes = (np.resize(each, len(samples)) for each in about)
        inputs = cache.layer(samples, layer) if samples and layer != "features" else None
        splits[split] = first, Examples(no_rows, labels, inputs, patients, eyes)
        first += len(samples)
    return Prepared(recipe, cache, frozen.second_moments, folder, splits)
