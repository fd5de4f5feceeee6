"""Frozen, validated values that may hold arrays, and their pickle-free byte form."""

import functools
import json
from collections.abc import Iterable
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, GetPydanticSchema

Array = Annotated[
    NDArray[Any], GetPydanticSchema(lambda *_: {"type": "is-instance", "cls": np.ndarray})
]
Tensors = dict[str, Array]

T = TypeVar("T")

_FIELDS = "fields"
_ARRAY = "$array"


class Record(BaseModel):
    # An alias is the name that a field was released under, which files and messages keep.
    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True
    )

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def fixed_shape(self) -> object:
        return shape_of(dict(self))


class Sums(Record):
    """A record whose every field is a sum over images, so that sites' records add up."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**_added(dict(self), dict(other)))


def _added(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return tuple(_added(a, b) for a, b in zip(first, second, strict=True))
    if isinstance(first, dict):
        return {key: _added(first.get(key), second.get(key)) for key in first | second}
    return first + second


def total(parts: Iterable[T]) -> T:
    return functools.reduce(_added, parts)


def shape_of(value: object) -> object:
    """Equal for two values that can be added up, number by number."""
    if isinstance(value, Record):
        return value.fixed_shape()
    if isinstance(value, dict):
        return {key: shape_of(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(shape_of, value))
    return None if value is None else getattr(value, "shape", ())


def is_finite(value: object) -> bool:
    if isinstance(value, Record | dict):
        value = tuple(dict(value).values())
    if isinstance(value, tuple):
        return all(map(is_finite, value))
    return not isinstance(value, float | np.ndarray) or bool(np.isfinite(value).all())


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
