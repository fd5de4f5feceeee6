"""Renames the weights of Transformers' ResNet and Swin to timm's, which computes the same."""

import re
from collections.abc import Callable

import torch

from fedretina.models.state_files import State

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
