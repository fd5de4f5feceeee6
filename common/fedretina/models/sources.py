"""From a model's name and --weights to tensors, and the normalisation that goes with them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError

from fedretina.errors import WeightsError
from fedretina.models.backbone import Colour, open_backbone
from fedretina.models.hub import hub_file
from fedretina.models.names import architecture_name, is_transformers_name, published_config
from fedretina.models.state_files import State, read_state
from fedretina.models.transformers_folder import read_transformers_folder, require_transformers
from fedretina.models.transformers_keys import with_timm_keys

_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class Source:
    path: Path
    state: State
    mean: Colour
    std: Colour


def read_source(model: str, weights: Path | None, *, download: bool) -> Source:
    config = published_config(model)
    path = weights or _published(model, config.hf_hub_id, download)
    state, stated = _read_folder(path, model) if path.is_dir() else _read_file(path)
    colours = (stated.get("mean") or config.mean, stated.get("std") or config.std)
    try:
        mean, std = TypeAdapter(tuple[Colour, Colour]).validate_python(colours)
    except ValidationError:
        raise WeightsError(
            f"{path} is not for RGB images: it is normalised by {colours}."
        ) from None
    return Source(path, state, mean, std)


def _published(model: str, timm_repository: str | None, download: bool) -> Path:
    if is_transformers_name(model):
        require_transformers(model)  # before a long download
        for name in ("config.json", "preprocessor_config.json"):
            hub_file(model, model, [name], download=download)
        return hub_file(model, model, _WEIGHTS_FILES, download=download).parent
    if not timm_repository:
        raise WeightsError(f"timm publishes no weights for {model}. Give some with --weights.")
    return hub_file(model, timm_repository.rstrip("/"), _WEIGHTS_FILES, download=download)


def _read_file(path: Path) -> tuple[State, dict[str, Any]]:
    state = with_timm_keys(read_state(path))
    # Only a file that fedretina wrote says how its weights were normalised.
    with suppress(SafetensorError, TypeError, KeyError, ValueError):
        return state, open_backbone(path).spec.architecture.model_dump()
    return state, {}


def _read_folder(folder: Path, model: str) -> tuple[State, dict[str, Any]]:
    """As Transformers' `save_pretrained`, timm's `save_for_hf` or a run of fedretina leaves it."""
    config = _settings(folder / "config.json")
    if config.get("model_type") in ("resnet", "swin"):
        state = read_transformers_folder(folder, model, architecture_name(model))
        images = _settings(folder / "preprocessor_config.json")
        if not images.get("do_normalize", True):
            return state, {"mean": (0, 0, 0), "std": (1, 1, 1)}
        return state, {"mean": images.get("image_mean"), "std": images.get("image_std")}
    for name in _WEIGHTS_FILES:
        if (folder / name).is_file():
            state, stated = _read_file(folder / name)
            return state, stated or config.get("pretrained_cfg", {})
    raise WeightsError(f"{folder} holds no {' or '.join(_WEIGHTS_FILES)}. Name the weights file.")


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise WeightsError(f"Cannot read {path}: {error}.") from None
