"""Reads the tensors in a weights file, however a training script wrapped them. Runs no pickle."""

import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch
from timm.models import clean_state_dict

from fedretina.core.errors import WeightsError, examples

State = Mapping[str, torch.Tensor]

_TORCH_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar")
# The copies that timm's own loader prefers in a checkpoint that holds several.
_PREFERRED = ("state_dict_ema", "model_ema", "state_dict", "model")


def read_state(path: Path) -> State:
    try:
        if path.suffix in _TORCH_SUFFIXES or zipfile.is_zipfile(path):
            saved = torch.load(path, map_location="cpu", weights_only=True)
            copies = (saved.get(key) for key in _PREFERRED)
            saved = next((copy for copy in copies if isinstance(copy, Mapping)), saved)
        else:
            saved = safetensors.torch.load_file(path)
        return dict(_flattened(saved))
    except Exception as error:  # Each file format fails in a way of its own.
        raise WeightsError(
            f"{path} is not a weights file that can be read safely. Give a .safetensors file, "
            "or what torch.save(model.state_dict(), FILE) writes."
        ) from error


def _flattened(saved: Mapping[object, object]) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in clean_state_dict({str(k): v for k, v in saved.items()}).items():
        if isinstance(value, torch.Tensor):
            yield key, value
        elif isinstance(value, Mapping):
            yield from ((f"{key}.{name}", tensor) for name, tensor in _flattened(value))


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
