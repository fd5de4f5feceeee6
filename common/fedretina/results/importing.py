"""`import`: a user's own timm classifier as a run folder."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from fedretina.core.errors import InputError, WeightsError
from fedretina.core.records import Tensors
from fedretina.encoders.backbone import Architecture, describe
from fedretina.encoders.network import Network, assign, bare_model
from fedretina.encoders.published import architecture_name, published_config
from fedretina.encoders.sources import Source, adopt, fitted_state, read_source
from fedretina.encoders.state_files import State, unwrapped
from fedretina.learning.head import Head
from fedretina.learning.model import ModelCard
from fedretina.results.documents import write_metrics
from fedretina.results.folder import staged
from fedretina.results.model_file import write_model
from fedretina.settings.commands import Importing
from fedretina.settings.pipeline import SIDE, Pipeline
from fedretina.settings.tasks import TASKS


def import_model(
    weights: Path, out: Path, settings: Importing, *, overwrite: bool = False
) -> ModelCard:
    if not weights.exists():
        raise InputError(f"{weights} does not exist. Give your classifier's weights file.")
    if out.resolve() in (weights.resolve(), *weights.resolve().parents):
        raise InputError(f"{out} holds the weights themselves. Choose another --out.")
    with staged(out, overwrite=overwrite) as folder:
        source = read_source(settings.model, weights, download=False)
        source = replace(source, **settings.model_dump(include={"mean", "std"}, exclude_none=True))
        pipeline = Pipeline(
            modality=TASKS[settings.task].modality,
            preprocess=settings.preprocess,
            size=settings.size or published_config(settings.model).input_size[1:],
            pooling="mean",
            precision="float32",
        )
        name = architecture_name(settings.model)
        architecture, tensors, outputs = split_classifier(name, source, pipeline.size)
        classes, head = _in_task_order(_with_a_row_per_class(outputs, settings, weights), settings)
        backbone = describe(architecture, tensors)
        identity = backbone.fingerprint.encode() + head.weight.tobytes() + head.bias.tobytes()
        card = ModelCard(
            run_id=hashlib.sha256(identity).hexdigest()[:32],
            task=settings.task,
            classes=classes,
            pipeline=pipeline,
            features="final",
            backbone=backbone,
            threshold=(settings.threshold or 0.5) if len(classes) == 2 else None,
            synthetic=False,
        )
        write_model(folder, card, tensors, head)
        write_metrics(folder, {"run_id": card.run_id, "classes": classes, "imported": True})
    return card


def _with_a_row_per_class(head: Head, settings: Importing, weights: Path) -> Head:
    outputs, classes = len(head.bias), len(settings.classes)
    if outputs == 1 and classes == 2:
        # The softmax of (0, z) is (1 − sigmoid(z), sigmoid(z)).
        return Head(weight=np.pad(head.weight, ((1, 0), (0, 0))), bias=np.pad(head.bias, (1, 0)))
    if outputs != classes:
        raise InputError(
            f"The classifier in {weights} has {outputs} output(s), but there are {classes} classes "
            f"({', '.join(settings.classes)}). Choose another --task, or name its classes with "
            "--classes in the order of its outputs."
        )
    return head


def _in_task_order(head: Head, settings: Importing) -> tuple[tuple[str, ...], Head]:
    """Sensitivity is the second class's, so `referable` must come second however it was trained."""
    own = TASKS[settings.task].classes
    given = [name.casefold() for name in settings.classes]
    if sorted(given) != sorted(name.casefold() for name in own):
        return settings.classes, head
    order = [given.index(name.casefold()) for name in own]
    return own, Head(weight=head.weight[order], bias=head.bias[order])


def split_classifier(
    name: str, source: Source, size: tuple[int, int]
) -> tuple[Architecture, Tensors, Head]:
    architecture, tensors = adopt(name, source)
    if architecture.fixed_size and size != (SIDE, SIDE):
        raise InputError(
            f"{name} is built for one size of image, and fedretina runs such models at {SIDE} × "
            f"{SIDE} only, not {size[0]} × {size[1]}. Audit it on the files of `fedretina shift`."
        )
    body = bare_model(name)
    _refuse_resampled(name, body, source)
    whole, last = _whole_model(name, fitted_state(name, body, source), source, architecture)
    assign(body, tensors)
    network = Network(body, source.mean, source.std)

    probe = torch.randint(256, (2, *size, 3), generator=torch.Generator())
    with torch.inference_mode():
        weight = last.weight.flatten(1)
        bias = torch.zeros(len(weight)) if last.bias is None else last.bias
        try:
            expected = whole(network.normalized(probe))
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"{name} cannot take a --size of {size[0]} × {size[1]}.") from error
        features = network.features(probe)[:, -architecture.widths["final"] :]
        if features.shape[1] != weight.shape[1] or _differ(features @ weight.T + bias, expected):
            raise _not_linear(name)
        return architecture, tensors, Head(weight=weight.numpy(), bias=bias.numpy())


def _refuse_resampled(name: str, body: nn.Module, source: Source) -> None:
    """timm fits position tables to another size without a word, which makes another model."""
    own = body.state_dict()
    saved = unwrapped(source.state, [key for key, _ in body.named_parameters()], source.path)
    if any(key in saved and saved[key].numel() != own[key].numel() for key in own):
        raise InputError(
            f"The {name} in {source.path} was trained at another size than {SIDE} × {SIDE}, so it "
            "cannot be imported. Audit it on the files of `fedretina shift`."
        )


def _whole_model(
    name: str, state: State, source: Source, architecture: Architecture
) -> tuple[nn.Module, Any]:
    """The classifier as timm itself runs it, and its last layer."""
    size: dict[str, Any] = {"img_size": SIDE} if architecture.fixed_size else {}
    whole: Any = timm.create_model(name, num_classes=1, **size)
    last = whole.get_classifier()
    if not isinstance(last, nn.Linear | nn.Conv2d):
        raise _not_linear(name)
    layer = next(key for key, module in whole.named_modules() if module is last)
    if (rows := state.get(f"{layer}.weight")) is None or rows.shape[1:] != last.weight.shape[1:]:
        raise WeightsError(
            f"{source.path} holds a backbone of {name}, but not one linear classifier `{layer}` on "
            "top of it. Give the state dict of the whole timm model. A model with a head of its "
            "own design can be audited on the files of `fedretina shift`."
        )
    whole = timm.create_model(name, num_classes=len(rows), **size).eval()
    whole.load_state_dict(fitted_state(name, whole, source), strict=False)
    return whole, whole.get_classifier()


def _differ(found: Tensor, expected: Tensor) -> bool:
    return not torch.allclose(found, expected, atol=1e-4 * max(1, float(expected.abs().max())))


def _not_linear(name: str) -> InputError:
    return InputError(
        f"{name} does not end in one linear layer, so it cannot be imported. Audit it on the "
        "files of `fedretina shift`."
    )
