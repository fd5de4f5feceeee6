"""Frozen, validated values that may hold arrays, and their pickle-free byte form."""

import json
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, GetPydanticSchema

Array = Annotated[
    NDArray[Any], GetPydanticSchema(lambda *_: {"type": "is-instance", "cls": np.ndarray})
]
Tensors = dict[str, Array]

_FIELDS = "fields"
_ARRAY = "$array"


def shapes_of(tensors: Tensors | None) -> dict[str, tuple[int, ...]]:
    return {name: values.shape for name, values in (tensors or {}).items()}


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Sums(Record):
    """A record whose every field is a sum over images, so that sites' records add up."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            **{
                name: None if mine is None or theirs is None else mine + theirs
                for (name, mine), (_, theirs) in zip(self, other, strict=True)
            }
        )


R = TypeVar("R", bound=Record)


def pack(record: Record) -> bytes:
    """One safetensors blob: the record's arrays, and its other fields as JSON."""
    arrays: Tensors = {}

    def set_aside(array: Array) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {_ARRAY: name}

    fields = json.dumps(record.model_dump(), default=set_aside).encode()
    return safetensors.numpy.save({**arrays, _FIELDS: np.frombuffer(fields, np.uint8)})


def unpack(kind: type[R], blob: bytes) -> R:
    arrays = safetensors.numpy.load(blob)
    fields = json.loads(
        arrays[_FIELDS].tobytes(),
        object_hook=lambda value: arrays[value[_ARRAY]] if _ARRAY in value else value,
    )
    return kind.model_validate(fields)
