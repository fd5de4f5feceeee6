"""A site's data as it was frozen when the run began."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from fedretina.data.manifest import Manifest, Split, labels_of, patients_of
from fedretina.features.cache import FeatureCache, Layer, Sample
from fedretina.learning.examples import Examples
from fedretina.learning.scope import input_layer
from fedretina.learning.views import samples_by_split
from fedretina.models.backbone import Backbone, open_backbone
from fedretina.progress import Progress, silent
from fedretina.records import Array, Record, pack, unpack
from fedretina.settings.recipe import Recipe
from fedretina.storage import write_atomically

FILE_NAME = "frozen.safetensors"


class Frozen(Record):
    format: Literal[1] = 1
    recipe: Recipe
    backbone_path: str
    manifest: Manifest
    second_moments: bool

    def save(self, folder: Path) -> None:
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


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe
    cache: FeatureCache
    second_moments: bool
    train: Examples
    val: Examples
    test: Examples
    test_patients: Array


def open_prepared(folder: Path) -> Prepared:
    # A resumed run freezes its manifest again.
    return _open(folder, (folder / FILE_NAME).stat().st_mtime_ns)


# A Ray worker serves many messages of many sites; an entry is only a few arrays of numbers.
@lru_cache(maxsize=256)
def _open(folder: Path, written: int) -> Prepared:
    frozen = read_frozen(folder)
    recipe, manifest, layer = frozen.recipe, frozen.manifest, input_layer(frozen.recipe)
    cache = cache_for(open_backbone(Path(frozen.backbone_path)), recipe)
    by_split = samples_by_split(manifest, recipe)
    samples = [each for split in by_split.values() for each in split]
    # Each view repeats its split's labels.
    labels = [np.resize(labels_of(manifest.of_split(k)), len(v)) for k, v in by_split.items()]
    inputs = cache.layer(samples, layer) if samples and layer != "features" else None
    everything = Examples(cache.rows(samples, recipe.features), np.concatenate(labels), inputs)
    splits = np.repeat(list(by_split), [len(each) for each in labels])

    def of(split: Split) -> Examples:
        return everything.select(np.flatnonzero(splits == split))

    tested = patients_of(manifest.of_split("test"))
    return Prepared(
        recipe, cache, frozen.second_moments, of("train"), of("val"), of("test"), tested
    )
