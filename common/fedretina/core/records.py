"""Frozen, validated values that may hold arrays, and their pickle-free byte form."""

import functools
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, GetPydanticSchema
from safetensors import SafetensorError

from fedretina.core.errors import DamagedError
from fedretina.core.storage import write_atomically

Array = Annotated[
    NDArray[Any], GetPydanticSchema(lambda *_: {"type": "is-instance", "cls": np.ndarray})
]
Tensors = dict[str, Array]

T = TypeVar("T")

_FIELDS, _LATER_FIELDS, _DIGEST = "fields", "later-fields", "sha256"
_ARRAY = "$array"


class Record(BaseModel):
    # An alias is the name that a field was released under, which files and messages keep.
    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, serialize_by_alias=True
    )

    # Fields that a message gained after its release. They travel where a reader that does not know
    # them never looks, so each needs a default, and none may be a safeguard.
    later_fields: ClassVar[frozenset[str]] = frozenset()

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


def pack(record: Record, *, digest: bool = False) -> bytes:
    """One safetensors blob: the record's arrays, and its other fields as JSON."""
    arrays: Tensors = {}

    def set_aside(array: Array) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {_ARRAY: name}

    fields = record.model_dump()
    later = {name: fields.pop(name) for name in sorted(record.later_fields)}
    for key, values in ((_FIELDS, fields), *[(_LATER_FIELDS, later)] * bool(later)):
        arrays[key] = np.frombuffer(json.dumps(values, default=set_aside).encode(), np.uint8)
    return safetensors.numpy.save(arrays | ({_DIGEST: _digest(arrays)} if digest else {}))


def unpack(kind: type[R], blob: bytes) -> R:
    arrays = safetensors.numpy.load(blob)
    if _DIGEST in arrays and not np.array_equal(arrays.pop(_DIGEST), _digest(arrays)):
        raise ValueError("it does not match its digest")

    def fields(key: str) -> Any:
        return json.loads(
            arrays[key].tobytes(),
            object_hook=lambda value: arrays[value[_ARRAY]] if _ARRAY in value else value,
        )

    later = dict(fields(_LATER_FIELDS)) if _LATER_FIELDS in arrays else {}
    known = {name: later[name] for name in kind.later_fields & later.keys()}
    return kind.model_validate({**fields(_FIELDS), **known})


def _digest(arrays: Tensors) -> Array:
    digest = hashlib.sha256()
    for name, values in sorted(arrays.items()):
        digest.update(repr((name, values.dtype.str, values.shape)).encode())
        digest.update(values.reshape(-1).view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)


def write_record(path: Path, record: Record) -> None:
    write_atomically(path, pack(record, digest=True))


def read_record(kind: type[R], path: Path) -> R:
    """A file of the first release has no digest, and is taken as it is."""
    try:
        return unpack(kind, path.read_bytes())
    except (FileNotFoundError, ValueError, KeyError, TypeError, SafetensorError):
        raise DamagedError(
            f"{path} is missing or damaged, or is from a newer fedretina, so the run cannot go "
            "on. To start again, give --overwrite without --resume."
        ) from None
