"""Splits a user's timm classifier into its backbone and its last linear layer."""

from typing import Any

import torch
from torch import nn

from fedretina.core.errors import InputError, WeightsError
from fedretina.core.records import Tensors
from fedretina.encoders.backbone import Architecture
from fedretina.encoders.network import Network, State, assign, bare_model
from fedretina.encoders.sources import Source, adopt, fitted_state, unwrapped
from fedretina.settings.pipeline import SIDE


def split_classifier(
    name: str, source: Source, size: tuple[int, int]
) -> tuple[Architecture, Tensors, Tensors]:
    architecture, tensors = adopt(name, source, cut=False)
    if architecture.fixed_size and size != (SIDE, SIDE):
        raise InputError(
            f"{name} is built for one size of image, and fedretina runs such models at {SIDE} × "
            f"{SIDE} only, not {size[0]} × {size[1]}. Test it on the files of `fedretina shift`."
        )
    body = bare_model(name)
    # timm fits position tables to another size without a word, which makes another model.
    own = body.state_dict()
    saved = unwrapped(source.state, [key for key, _ in body.named_parameters()], source.path)
    if any(key in saved and saved[key].numel() != own[key].numel() for key in own):
        raise InputError(
            f"The {name} in {source.path} was trained at another size than {SIDE} × {SIDE}, so it "
            "cannot be imported. Test it on the files of `fedretina shift`."
        )
    whole = _whole_model(name, fitted_state(name, body, source), source)
    assign(body, tensors)
    network = Network(body, source.mean, source.std, cut=not architecture.pools_itself)
    last = whole.get_classifier()

    probe = torch.randint(256, (2, *size, 3), generator=torch.Generator())
    with torch.inference_mode():
        weight = last.weight.flatten(1)
        bias = torch.zeros(len(weight)) if last.bias is None else last.bias
        try:
            expected = whole(network.encoder.normalized(probe))
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"{name} cannot take a --size of {size[0]} × {size[1]}.") from error
        features = network.features(probe)[:, -architecture.widths["final"] :]
        if features.shape[1] != weight.shape[1] or not expected.allclose(
            features @ weight.T + bias, atol=1e-4 * max(1, float(expected.abs().max()))
        ):
            raise _not_linear(name)
        return architecture, tensors, {"weight": weight.numpy(), "bias": bias.numpy()}


def _whole_model(name: str, state: State, source: Source) -> Any:
    """The classifier as timm itself runs it."""
    whole = bare_model(name, classes=1)
    last = whole.get_classifier()
    if not isinstance(last, nn.Linear | nn.Conv2d):
        raise _not_linear(name)
    layer = next(key for key, module in whole.named_modules() if module is last)
    if (rows := state.get(f"{layer}.weight")) is None or rows.shape[1:] != last.weight.shape[1:]:
        raise WeightsError(
            f"{source.path} holds a backbone of {name}, but not one linear classifier `{layer}` on "
            "top of it. Give the state dict of the whole timm model. A model with a head of its "
            "own design can be tested on the files of `fedretina shift`."
        )
    whole = bare_model(name, classes=len(rows)).eval()
    whole.load_state_dict(fitted_state(name, whole, source), strict=False)
    return whole


def _not_linear(name: str) -> InputError:
    return InputError(
        f"{name} does not end in one linear layer, so it cannot be imported. Test it on the "
        "files of `fedretina shift`."
    )
