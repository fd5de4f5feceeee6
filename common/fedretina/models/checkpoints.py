"""Reads other people's weights files, and refuses any that would leave a weight random."""

import sys
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import timm
import torch
from timm.models import PretrainedCfg, load_state_dict

from fedretina.errors import InputError, WeightsError, examples
from fedretina.models.backbone import PREFIX, Architecture
from fedretina.models.hub import hub_file
from fedretina.models.network import Network, bare_model, tensors_of
from fedretina.records import Tensors

State = Mapping[str, torch.Tensor]


def read_checkpoint(
    model: str, weights: Path | None, *, download: bool
) -> tuple[Architecture, Tensors]:
    config = published_config(model)
    if weights is None:
        if not config.hf_hub_id:
            raise WeightsError(f"timm publishes no weights for {model}. Give some with --weights.")
        weights = hub_file(model, config.hf_hub_id, "model.safetensors", download=download)
    return adopt(model, read_state(weights), weights)


def published_config(model: str) -> PretrainedCfg:
    try:
        config = timm.get_pretrained_cfg(model) if timm.is_model(model) else None
    except RuntimeError:  # timm knows the architecture, but not the tag after the dot.
        config = None
    if config is None:
        raise InputError(f"--model cannot be {model!r}: give a timm name such as resnet18.")
    return config


def read_state(path: Path) -> State:
    try:
        state: State = _load(path)
    except Exception as error:  # Each file format fails in a way of its own.
        raise WeightsError(
            f"{path} is not a weights file that can be read safely. Give a .safetensors file, "
            "or a state dict saved by torch.save."
        ) from error
    return {name.removeprefix(PREFIX): values for name, values in state.items()}


def _load(path: Path) -> State:
    if path.suffix in (".pth", ".pt", ".bin", ".ckpt", ".tar"):
        return dict(load_state_dict(str(path), weights_only=True))
    return safetensors.torch.load_file(path)


def adopt(model: str, state: State, source: Path) -> tuple[Architecture, Tensors]:
    """The model's backbone, with every one of its weights taken from `state`."""
    name = model.partition(".")[0]
    config = published_config(model)
    body = bare_model(name)
    # Each timm family knows how to rename the keys of its older and original checkpoints.
    if rename := getattr(sys.modules[type(body).__module__], "checkpoint_filter_fn", None):
        state = rename(dict(state), body)
    wanted = tensors_of(body)
    wrong = [k for k, v in wanted.items() if k not in state or tuple(state[k].shape) != v.shape]
    # A deeper model of the same family holds every weight of a shallower one.
    layers = {key.partition(".")[0] for key in wanted} - {"head"}
    extra = [k for k in state if k.partition(".")[0] in layers and k not in body.state_dict()]
    if misfits := wrong + extra:
        raise WeightsError(
            f"{source} does not hold weights for {name}: {len(misfits)} tensors are missing or do "
            f"not fit ({examples(misfits)}). Name the file's architecture with --model."
        )
    tensors = {key: state[key].float().contiguous().numpy() for key in wanted}
    network = Network(body, config.mean, config.std)
    return network.architecture(name, config.mean, config.std), tensors
