"""Loads a Transformers ResNet or Swin as its timm equivalent, and proves that both agree."""

import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import timm
import torch

from fedretina.core.errors import WeightsError, examples
from fedretina.encoders.network import State


def require_transformers(model: str) -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise WeightsError(
            f"The weights of {model} need the transformers package. Run "
            "`pip install transformers`, or give --weights a file that "
            f"`fedretina fetch weights {model} --out FILE` wrote on another machine."
        ) from None
    return transformers


def read_transformers_folder(folder: Path, model: str, architecture: str) -> State:
    """The weights under timm's names, with the classifier if the folder has one."""
    original = _load(folder, model)
    state = with_timm_keys(original.state_dict())
    # Settings such as where a block strides change no weight's name or shape.
    if not _agree(original, architecture, state):
        raise WeightsError(
            f"The network that {folder / 'config.json'} describes is not a standard "
            f"{architecture}. Name its architecture with --model."
        )
    return state


def _load(folder: Path, model: str) -> Any:
    transformers = require_transformers(model)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        loaded, report = transformers.AutoModelForImageClassification.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # Each of the folder's files fails in a way of its own.
        reason = str(error).partition("\n")[0]
        raise WeightsError(f"Transformers cannot load the model in {folder}: {reason}") from error
    # Transformers fills what is missing with random numbers.
    missing = sorted(report["missing_keys"])
    if in_backbone := [key for key in missing if not key.startswith("classifier.")]:
        raise WeightsError(f"{folder} lacks {len(in_backbone)} tensors ({examples(in_backbone)}).")
    if missing:
        loaded.classifier = torch.nn.Identity()
    return loaded.float().eval()


def _agree(original: Any, architecture: str, state: State) -> bool:
    twin: Any = timm.create_model(architecture, num_classes=0).eval()
    wanted = twin.state_dict()
    if any(key not in state or state[key].shape != wanted[key].shape for key in wanted):
        return False
    twin.load_state_dict({key: state[key] for key in wanted})
    probe = torch.randn(1, *twin.pretrained_cfg["input_size"], generator=torch.Generator())
    with torch.inference_mode():
        expected = original.base_model(probe).pooler_output.flatten(1)
        return bool((twin(probe) - expected).norm() <= 1e-3 * expected.norm())


Rule = tuple[str, str | Callable[[re.Match[str]], str]]

_RESNET: tuple[Rule, ...] = (
    (r"^embedder\.embedder\.", "layer.0."),
    (r"^encoder\.stages\.(\d+)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^classifier\.1\.", "fc."),
)
# Transformers 5 names the parts of attention otherwise in memory than in its files.
_SWIN: tuple[Rule, ...] = (
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", "patch_embed."),
    # Transformers merges patches at the end of a stage, and timm at the start of the next.
    (r"^encoder\.layers\.(\d+)\.downsample", lambda f: f"layers.{int(f[1]) + 1}.downsample"),
    (r"^encoder\.", ""),
    (r"attention\.(?:self\.)?([qkv])(?:uery|ey|alue|_proj)\.", r"attn.qkv/\1."),
    (r"attention\.(?:output\.dense|o_proj)", "attn.proj"),
    (r"attention\.(?:self|relative_position_bias)\.", "attn."),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"^layernorm\.", "norm."),
    (r"^classifier\.", "head.fc."),
)
_FAMILIES = {
    "embedder.embedder.convolution.weight": ("resnet.", _RESNET),
    "embeddings.patch_embeddings.projection.weight": ("swin.", _SWIN),
}


def with_timm_keys(state: State) -> State:
    """Weights of any other kind come back as they are."""
    for first_key, (prefix, rules) in _FAMILIES.items():
        if first_key in state or prefix + first_key in state:
            return _joined({_renamed(k.removeprefix(prefix), rules): v for k, v in state.items()})
    return state


def _renamed(key: str, rules: tuple[Rule, ...]) -> str:
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def _joined(state: dict[str, torch.Tensor]) -> State:
    """timm holds the query, key and value projections as one."""
    for query in [key for key in state if "/q." in key]:
        parts = [query.replace("/q.", f"/{letter}.") for letter in "qkv"]
        if all(part in state for part in parts):
            state[query.replace("/q.", ".")] = torch.cat([state.pop(part) for part in parts])
    return state
