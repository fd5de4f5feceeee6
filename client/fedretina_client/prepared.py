"""A site's data as it was frozen when the run began."""

import hashlib
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing import get_context
from pathlib import Path
from typing import Literal

import numpy as np

from fedretina.core.progress import Progress, silent
from fedretina.core.records import Array, Record, pack, unpack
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
_ROWS = "rows.bin"


class Frozen(Record):
    format: Literal[1] = 1
    recipe: Recipe
    backbone_path: str
    manifest: Manifest
    second_moments: bool

    def save(self, folder: Path) -> None:
        release_rows(folder)
        write_atomically(folder / FILE_NAME, pack(self))


def read_frozen(folder: Path) -> Frozen:
    return unpack(Frozen, (folder / FILE_NAME).read_bytes())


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
    return manifest.replace(entries=kept, notes=(*manifest.notes, *notes))


def manifest_hash(manifest: Manifest, run_id: str) -> str:
    digest = hashlib.sha256(run_id.encode())
    for entry in manifest.entries:
        digest.update(
            ascii((entry.picture.digest, entry.label, entry.patient, entry.split)).encode()
        )
    return digest.hexdigest()


def cache_for(backbone: Backbone, recipe: Recipe) -> FeatureCache:
    fixed_size = backbone.spec.architecture.fixed_size
    return FeatureCache(backbone, recipe.pipeline(fixed_size=fixed_size))


def needed_by(recipe: Recipe, manifest: Manifest) -> tuple[list[Sample], list[Layer]]:
    """What the cache must hold for a run."""
    samples = [each for split in samples_by_split(manifest, recipe).values() for each in split]
    return samples, sorted({"features", input_layer(recipe)})


def fill_cache(
    backbone: Backbone, recipe: Recipe, manifest: Manifest, device: str, progress: Progress = silent
) -> None:
    samples, layers = needed_by(recipe, manifest)
    cache_for(backbone, recipe).fill(samples, device, progress, layers)


def fill_cache_apart(backbone: Backbone, recipe: Recipe, manifest: Manifest, device: str) -> None:
    """A site's process may run for months. Where it needs no torch, a child imports it instead."""
    cache, (samples, layers) = cache_for(backbone, recipe), needed_by(recipe, manifest)
    if recipe.scope != "head" or "torch" in sys.modules:
        cache.fill(samples, device, layers=layers)
    elif unseen := cache.missing(samples, layers):
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            child.submit(cache.fill, unseen, device, layers=layers).result()


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe
    cache: FeatureCache
    second_moments: bool
    test_patients: Array
    _rows: Path
    _labels: Array
    _inputs: Rows | None
    _splits: dict[Split, slice]

    @property
    def train(self) -> Examples:
        return self._examples("train")

    @property
    def val(self) -> Examples:
        return self._examples("val")

    @property
    def test(self) -> Examples:
        return self._examples("test")

    def _examples(self, split: Split) -> Examples:
        """Mapped anew for each use, so that a worker holds one site's rows at a time."""
        part, width = self._splits[split], self.cache.width(self.recipe.features)
        labels = self._labels[part]
        values = np.empty((0, width), np.float32)
        if len(labels):
            start = part.start * width * values.itemsize
            values = np.asarray(np.memmap(self._rows, np.float32, "r", start, (len(labels), width)))
        inputs = None if self._inputs is None else self._inputs.select(part)
        return Examples(Rows(values, np.arange(len(labels))), labels, inputs)


def open_prepared(folder: Path) -> Prepared:
    # A resumed run freezes its manifest again.
    written = (folder / FILE_NAME).stat().st_mtime_ns
    if not (folder / _ROWS).exists():
        _gather_rows(folder)
    return _open(folder, written)


def release_rows(folder: Path) -> None:
    (folder / _ROWS).unlink(missing_ok=True)


def _gather_rows(folder: Path) -> None:
    """In the cache a site's rows lie among others'. Side by side they cost less time and memory."""
    frozen = read_frozen(folder)
    if samples := needed_by(frozen.recipe, frozen.manifest)[0]:
        cache = cache_for(open_backbone(Path(frozen.backbone_path)), frozen.recipe)
        cache.copy_out(samples, frozen.recipe.features, folder / _ROWS)


# A Ray worker serves many messages of many sites; an entry is only a few arrays of numbers.
@lru_cache(maxsize=256)
def _open(folder: Path, written: int) -> Prepared:
    frozen = read_frozen(folder)
    recipe, manifest, layer = frozen.recipe, frozen.manifest, input_layer(frozen.recipe)
    cache = cache_for(open_backbone(Path(frozen.backbone_path)), recipe)
    samples: list[Sample] = []
    labels, splits = [], {}
    for split, own in samples_by_split(manifest, recipe).items():
        splits[split] = slice(len(samples), len(samples) + len(own))
        samples += own
        # Each view repeats its split's labels.
        labels.append(np.resize(labels_of(manifest.of_split(split)), len(own)))
    return Prepared(
        recipe,
        cache,
        frozen.second_moments,
        patients_of(manifest.of_split("test")),
        folder / _ROWS,
        np.concatenate(labels),
        cache.layer(samples, layer) if samples and layer != "features" else None,
        splits,
    )
