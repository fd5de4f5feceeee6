"""A backbone as a file on disk. Only the first use of any weights imports torch."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic import Field

from fedretina.core.errors import WeightsError
from fedretina.core.records import Record, Tensors
from fedretina.core.storage import cache_root
from fedretina.encoders.families import plugin_families, shipped_families
from fedretina.encoders.tensor_files import METADATA_KEY, reading, save_described, verified
from fedretina.settings.foundation_models import Colour
from fedretina.settings.pipeline import Pipeline, Pooling, bands_of
from fedretina.settings.recipe import Recipe

FORMAT = 1
PREFIX = "backbone."
# A vision transformer's table of positions. It is stored as published, and never trained.
POSITIONS = "pos_embed"


class Architecture(Record):
    name: str
    mean: Colour
    std: Colour
    # The length of each feature set. Each is the tail end of the row that the cache holds.
    widths: dict[str, int]
    # Whether it takes squares of one size only.
    fixed_size: bool
    # The names of the weights from the last block on; none if the model cannot be cut there.
    last_block: tuple[str, ...]
    # Of a vision transformer that is cut into blocks: what an input's sides must be multiples of.
    patch: int = Field(1, exclude_if=lambda patch: patch == 1)

    @property
    def pools_itself(self) -> bool:
        """Whether it is one block, so that neither pooling nor the feature set changes anything."""
        return not self.last_block

    def width(self, features: str, pooling: Pooling) -> int:
        return self.widths[features] * (1 if self.pools_itself else bands_of(pooling))

    def pipeline(self, recipe: Recipe) -> Pipeline:
        return recipe.pipeline(fixed_size=self.fixed_size, patch=self.patch)


class BackboneSpec(Record):
    architecture: Architecture
    # Covers every weight, so equal fingerprints mean equal networks, whatever file they came from.
    fingerprint: str


@dataclass(frozen=True)
class Backbone:
    """The backbone in a weights file of the cache, or inside a stored model."""

    path: Path
    spec: BackboneSpec

    def tensors(self) -> Tensors:
        with reading(self.path) as file:
            names = (name for name in list(file.keys()) if name.startswith(PREFIX))
            tensors = {name.removeprefix(PREFIX): file.get_tensor(name) for name in names}
        if describe(self.spec.architecture, tensors) != self.spec:
            raise WeightsError(f"{self.path} is damaged: its weights do not match their hash.")
        return tensors


def describe(architecture: Architecture, tensors: Tensors) -> BackboneSpec:
    digest = hashlib.sha256(repr((architecture.name, architecture.mean, architecture.std)).encode())
    # The first release ran vision transformers uncut, which gives other features.
    digest.update(b"cut" * (architecture.patch > 1))
    for name, values in sorted(tensors.items()):
        digest.update(repr((name, values.shape)).encode())
        digest.update(np.ascontiguousarray(values, "<f4").data)
    return BackboneSpec(architecture=architecture, fingerprint=digest.hexdigest())


def save_backbone(path: Path, architecture: Architecture, tensors: Tensors) -> None:
    about = {"format": FORMAT, "backbone": describe(architecture, tensors).model_dump()}
    named = {PREFIX + name: values for name, values in tensors.items()}
    save_described(path, json.dumps(about), named)


def open_backbone(path: Path) -> Backbone:
    """Refuses a damaged file. It is read once as it stands, since many sites may share it."""
    with reading(path):
        state = path.stat()
    return _opened(path, state.st_ino, state.st_size, state.st_ctime_ns)


@lru_cache(maxsize=16)
def _opened(path: Path, *_state: int) -> Backbone:
    with reading(path) as file:
        about = json.loads(file.metadata()[METADATA_KEY])
        backbone = Backbone(path, BackboneSpec.model_validate(about["backbone"]))
        if not verified(file):
            backbone.tensors()  # which are checked against their fingerprint
    return backbone


_MODEL_SUFFIXES = (".safetensors", ".bin", ".json")


def pretrained(
    model: str,
    weights: Path | None = None,
    *,
    download: bool = True,
    whole: bool = False,
    expected: str | None = None,
) -> Backbone:
    """The backbone in the file or folder `weights` or, without it, the published one.

    A vision transformer is left `whole` on request, or if that gives the `expected` fingerprint.
    """
    backbone = _adopted(model, weights, download=download, cut=True)
    if backbone.spec.architecture.patch == 1 or expected == backbone.spec.fingerprint:
        return backbone
    if whole or expected:
        uncut = _adopted(model, weights, download=download, cut=False)
        if expected in (None, uncut.spec.fingerprint):
            return uncut
    return backbone


def _adopted(model: str, weights: Path | None, *, download: bool, cut: bool) -> Backbone:
    # The file says where its architecture is cut, which a new family changes.
    source = model, weights and _digests(weights), FORMAT, shipped_families(), plugin_families()
    key = hashlib.sha256(repr((source, cut)).encode())
    path = cache_root() / "weights" / f"{key.hexdigest()}.safetensors"
    with suppress(WeightsError):
        return open_backbone(path)
    from fedretina.encoders.sources import adopt, read_source

    save_backbone(path, *adopt(model, read_source(model, weights, download=download), cut=cut))
    return open_backbone(path)


def _digests(weights: Path) -> list[str]:
    try:
        if weights.is_dir():
            files = (path for path in sorted(weights.iterdir()) if path.suffix in _MODEL_SUFFIXES)
            return [digest for path in files for digest in _digests(path)]
        with weights.open("rb") as file:
            return [hashlib.file_digest(file, "sha256").hexdigest()]
    except OSError as error:
        raise WeightsError(f"Cannot read the weights file {weights}: {error.strerror}.") from None
