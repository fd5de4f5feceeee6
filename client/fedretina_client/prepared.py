"""A site's data as it was frozen when the run began."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedretina.data.manifest import Manifest, Split, labels_of, patients_of
from fedretina.features.cache import FeatureCache
from fedretina.learning.examples import Examples
from fedretina.models.backbone import open_backbone
from fedretina.records import Array, Record, pack, unpack
from fedretina.settings.recipe import Recipe
from fedretina.storage import write_atomically

FILE_NAME = "frozen.safetensors"


class Frozen(Record):
    format: int = 1
    recipe: Recipe
    backbone_path: str
    manifest: Manifest

    def save(self, folder: Path) -> None:
        write_atomically(folder / FILE_NAME, pack(self))


def read_frozen(folder: Path) -> Frozen:
    return unpack(Frozen, (folder / FILE_NAME).read_bytes())


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe
    train: Examples
    val: Examples
    test: Examples
    test_patients: Array


# A Ray worker serves many messages of many sites; an entry is only a few arrays of numbers.
@lru_cache(maxsize=256)
def open_prepared(folder: Path) -> Prepared:
    frozen = read_frozen(folder)
    recipe, entries = frozen.recipe, frozen.manifest.entries
    backbone = open_backbone(Path(frozen.backbone_path))
    cache = FeatureCache(backbone, recipe.preprocess, recipe.precision)
    everything = Examples(
        cache.rows(frozen.manifest.pictures(), recipe.features), labels_of(entries)
    )

    def of(split: Split) -> Examples:
        return everything.select(np.flatnonzero([entry.split == split for entry in entries]))

    tested = patients_of(frozen.manifest.of_split("test"))
    return Prepared(recipe, of("train"), of("val"), of("test"), tested)
