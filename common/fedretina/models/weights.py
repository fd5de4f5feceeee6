"""Finds a model's pretrained weights. Only the first use of any weights imports torch."""

import hashlib
from pathlib import Path

from fedretina.errors import WeightsError
from fedretina.models.backbone import FORMAT, Backbone, open_backbone, save_backbone
from fedretina.storage import cache_root

_MODEL_SUFFIXES = (".safetensors", ".bin", ".json")


def pretrained(model: str, weights: Path | None = None, *, download: bool = True) -> Backbone:
    """The backbone in the file or folder `weights` or, without it, the published one."""
    key = hashlib.sha256(repr((model, weights and _digests(weights), FORMAT)).encode())
    path = cache_root() / "weights" / f"{key.hexdigest()}.safetensors"
    if not path.exists():
        from fedretina.models.checkpoints import read_checkpoint

        save_backbone(path, *read_checkpoint(model, weights, download=download))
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
