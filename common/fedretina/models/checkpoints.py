"""Fits other people's weights to an architecture, and refuses any that would leave one random."""

import sys
from pathlib import Path

from torch import nn

from fedretina.errors import WeightsError, examples
from fedretina.models.backbone import Architecture
from fedretina.models.names import architecture_name
from fedretina.models.network import Network, bare_model, tensors_of
from fedretina.models.sources import Source, read_source
from fedretina.models.state_files import State, unwrapped
from fedretina.records import Tensors


def read_checkpoint(
    model: str, weights: Path | None, *, download: bool
) -> tuple[Architecture, Tensors]:
    return adopt(architecture_name(model), read_source(model, weights, download=download))


def adopt(name: str, source: Source) -> tuple[Architecture, Tensors]:
    """The architecture's backbone, with every one of its weights taken from the source."""
    body = bare_model(name)
    state = fitted_state(name, body, source)
    tensors = {key: state[key].detach().float().contiguous().numpy() for key in tensors_of(body)}
    network = Network(body, source.mean, source.std)
    return network.architecture(name, source.mean, source.std), tensors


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
