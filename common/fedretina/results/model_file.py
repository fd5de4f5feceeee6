"""`model.safetensors`: a backbone, a linear head, and all that predicting needs besides."""

import json
from pathlib import Path

import safetensors.numpy
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from fedretina.core.errors import InputError
from fedretina.core.records import Tensors
from fedretina.core.storage import write_atomically
from fedretina.encoders.backbone import METADATA_KEY, PREFIX, Backbone
from fedretina.learning.head import Head
from fedretina.learning.model import FORMAT, ModelCard, StoredModel

FILE_NAME = "model.safetensors"


def write_model(folder: Path, card: ModelCard, backbone: Tensors, head: Head) -> None:
    tensors = {PREFIX + name: values for name, values in backbone.items()} | head.tensors()
    content = safetensors.numpy.save(tensors, {METADATA_KEY: card.model_dump_json()})
    write_atomically(folder / FILE_NAME, content)


def open_model(run: Path) -> StoredModel:
    """The model of a run folder, or the model file itself."""
    path = run / FILE_NAME if run.is_dir() else run
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the folder that a run's --out named.")
    try:
        with safe_open(path, "numpy") as file:
            about = json.loads((file.metadata() or {})[METADATA_KEY])
            if about["format"] != FORMAT:
                raise InputError(
                    f"{path} has format {about['format']!r}, not {FORMAT}. Upgrade fedretina."
                )
            card = ModelCard.model_validate(about)
            head = Head(weight=file.get_tensor("head.weight"), bias=file.get_tensor("head.bias"))
    except (SafetensorError, KeyError, ValidationError, json.JSONDecodeError):
        raise InputError(f"{path} is damaged, or is not a model that fedretina wrote.") from None
    return StoredModel(card, Backbone(path, card.backbone), head)


def is_trained_model(path: Path) -> bool:
    """Whether this is a run folder or a model file of fedretina's. Only the header is read."""
    try:
        with safe_open(path / FILE_NAME if path.is_dir() else path, "numpy") as file:
            return METADATA_KEY in (file.metadata() or {}) and "head.weight" in set(file.keys())
    except (OSError, SafetensorError):
        return False
