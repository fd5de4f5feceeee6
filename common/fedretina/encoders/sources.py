"""From a model's name and --weights to tensors that fill its architecture exactly."""

import argparse
import json
import re
import sys
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import TypeAdapter, ValidationError
from timm.models import clean_state_dict
from torch import nn

from fedretina.core.errors import WeightsError, examples
from fedretina.core.records import Tensors
from fedretina.encoders.backbone import POSITIONS, Architecture, open_backbone
from fedretina.encoders.network import Network, State, bare_model, tensors_of
from fedretina.encoders.positions import trained_size
from fedretina.encoders.published import (
    TRANSFORMERS_NAME,
    architecture_name,
    hub_file,
    published_config,
)
from fedretina.encoders.tensor_files import is_described
from fedretina.encoders.transformers import (
    read_transformers_folder,
    require_transformers,
    with_timm_keys,
)
from fedretina.settings.foundation_models import FOUNDATION_MODELS, Colour

_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")
_TORCH_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar")
# The copies that timm's own loader prefers in a checkpoint that holds several, and DINOv2's.
_PREFERRED = ("state_dict_ema", "model_ema", "state_dict", "model", "teacher")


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
    if TRANSFORMERS_NAME.fullmatch(model):
        require_transformers(model)  # before a long download
        for name in ("config.json", "preprocessor_config.json"):
            hub_file(model, model, [name], download=download)
        return hub_file(model, model, _WEIGHTS_FILES, download=download).parent
    if model in FOUNDATION_MODELS:
        raise WeightsError(
            f"The weights of {model} come from its authors, under their licence. Download the "
            "checkpoint, and name it with --weights (at a site: `weights`)."
        )
    if not timm_repository:
        raise WeightsError(f"timm publishes no weights for {model}. Give some with --weights.")
    return hub_file(model, timm_repository.rstrip("/"), _WEIGHTS_FILES, download=download)


def _read_file(path: Path) -> tuple[State, dict[str, Any]]:
    # Only a file that fedretina wrote says how its weights were normalised.
    stated = open_backbone(path).spec.architecture.model_dump() if is_described(path) else {}
    return with_timm_keys(_read_state(path)), stated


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


def _read_state(path: Path) -> State:
    """However a training script wrapped the tensors. Runs no pickle."""
    try:
        if path.suffix in _TORCH_SUFFIXES or zipfile.is_zipfile(path):
            # Training scripts save their options beside the weights. A Namespace runs no code.
            with torch.serialization.safe_globals([argparse.Namespace]):
                saved = torch.load(path, map_location="cpu", weights_only=True)
            copies = (saved.get(key) for key in _PREFERRED)
            saved = next((copy for copy in copies if isinstance(copy, Mapping)), saved)
        else:
            saved = safetensors.torch.load_file(path)
        return dict(_flattened(saved))
    except Exception as error:  # Each file format fails in a way of its own.
        raise WeightsError(
            f"{path} is damaged, or is not a weights file that can be read safely. Give a "
            ".safetensors file, or what torch.save(model.state_dict(), FILE) writes."
        ) from error


def _flattened(saved: Mapping[object, object]) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in clean_state_dict({str(k): v for k, v in saved.items()}).items():
        if isinstance(value, torch.Tensor):
            yield key, value
        elif isinstance(value, Mapping):
            yield from ((f"{key}.{name}", tensor) for name, tensor in _flattened(value))


def adopt(model: str, source: Source, *, cut: bool = True) -> tuple[Architecture, Tensors]:
    """The architecture's backbone, with every one of its weights taken from the source.

    Without `cut`, a vision transformer stays one block of 224 × 224, which pools as timm has it.
    """
    body = bare_model(name := architecture_name(model))
    transformer = Network(body, source.mean, source.std).encoder.patch > 1
    if transformer and cut:
        body, source = _as_trained(name, body, source)
    state = fitted_state(name, body, source)
    tensors = {key: state[key].detach().float().contiguous().numpy() for key in tensors_of(body)}
    network = Network(body, source.mean, source.std, cut=cut or not transformer)
    return network.architecture(name), tensors


def _as_trained(name: str, body: Any, source: Source) -> tuple[Any, Source]:
    """A transformer of the size that its positions were trained at."""
    state = source.state
    # Fine-tuning RETFound moves the last norm behind the pooling, and renames it.
    if isinstance(body.fc_norm, nn.Identity):
        state = {re.sub(r"(^|\.)fc_norm\.", r"\1norm.", k): v for k, v in state.items()} | dict(
            state
        )
    tables = [v for k, v in state.items() if k.rpartition(".")[2] == POSITIONS and v.ndim == 3]
    if tables and (size := trained_size(tables[0].shape[1], body)) != body.patch_embed.img_size:
        body = bare_model(name, size=size)
    return body, replace(source, state=state)


def unwrapped(state: State, wanted: Collection[str], source: Path) -> State:
    """The tensors under whichever prefix, such as `model.`, holds all of the wanted names."""
    anchor = next(iter(wanted))
    candidates = (key.removesuffix(anchor) for key in state if key.endswith(anchor))
    prefixes = [prefix for prefix in candidates if all(prefix + key in state for key in wanted)]
    if not prefixes or "" in prefixes:
        return state
    if len(prefixes) > 1:
        raise WeightsError(
            f"{source} holds several models ({examples(prefixes)}). Save the state dict of the "
            "one that you mean in a file of its own."
        )
    return {k.removeprefix(prefixes[0]): v for k, v in state.items() if k.startswith(prefixes[0])}


def fitted_state(name: str, body: nn.Module, source: Source) -> State:
    """The source's tensors under the body's names, checked to fill it exactly."""
    own = body.state_dict()
    wanted = {key: values.shape for key, values in own.items() if values.is_floating_point()}
    refusal = f"{source.path} does not hold weights for {name}"
    remedy = "Name the file's architecture with --model."
    state = unwrapped(source.state, wanted, source.path)
    # Each timm family knows how to rename the keys of its older and original checkpoints.
    if rename := getattr(sys.modules[type(body).__module__], "checkpoint_filter_fn", None):
        try:
            state = rename(dict(state), body)
        except Exception as error:  # It trusts the weights to be its model's.
            raise WeightsError(f"{refusal}. {remedy}") from error
    wrong = [key for key, shape in wanted.items() if key not in state or state[key].shape != shape]
    # A deeper model of the same family holds every weight of a shallower one.
    layers = {key.partition(".")[0] for key in wanted} - {"head"}
    extra = [key for key in state if key.partition(".")[0] in layers and key not in own]
    if misfits := wrong + extra:
        raise WeightsError(
            f"{refusal}: {len(misfits)} tensors are missing or do not fit ({examples(misfits)}). "
            + remedy
        )
    if broken := [key for key in wanted if not state[key].isfinite().all()]:
        raise WeightsError(
            f"{source.path} holds weights that are not finite numbers ({examples(broken)}). "
            "Give a checkpoint from before its training diverged."
        )
    return state
