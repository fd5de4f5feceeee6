"""Finds a model's pretrained weights. Only the first use of any weights imports torch."""

import hashlib
from pathlib import Path

from fedretina.errors import WeightsError
from fedretina.models.backbone import FORMAT, Backbone, open_backbone, save_backbone
from fedretina.storage import cache_root


def pretrained(model: str, weights: Path | None = None, *, download: bool = True) -> Backbone:
    """The backbone in `weights` or, without that file, the model's published weights."""
    source = _digest(weights) if weights else "published"
    path = cache_root() / "weights" / f"{model.replace('/', '--')}-{source}-{FORMAT}.safetensors"
    if not path.exists():
        from fedretina.models.checkpoints import read_checkpoint

        save_backbone(path, *read_checkpoint(model, weights, download=download))
    return open_backbone(path)


def _digest(weights: Path) -> str:
    try:
        with weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise WeightsError(f"Cannot read the weights file {weights}: {error.strerror}.") from None
