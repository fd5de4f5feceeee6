"""Any sum as a vector whose length follows from the request alone, and back again.

Both directions walk the request's zero. A float32 zero marks a network's weights.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from fedretina.core.records import Array, Record, Sums
from fedretina.metrics.histogram import Histogram
from fedretina.metrics.summary import Summary, Tally
from fedretina.privacy.grids import COARSE, Grid, refined
from fedretina.privacy.ring import COUNT, PRECISE, SCORE, WEIGHT, Ring, Vector, lengths_of

S = TypeVar("S", bound=Sums)
_Take = Callable[[Ring, tuple[int, ...]], Array]
_CURVES = ("by_class", "top_label")


def to_vector(summand: S, zero: S, grid: Grid, sites: int) -> Vector:
    return Vector.of(list(_parts(summand, zero, grid)), sites)


def zero_vector(zero: Sums, grid: Grid) -> Vector:
    return Vector.zeros(lengths_of(list(_parts(zero, zero, grid))))


def from_vector(total: Vector, zero: S, grid: Grid, sites: int) -> S:
    rest = total.values(sites)

    def take(ring: Ring, shape: tuple[int, ...]) -> Array:
        taken, rest[ring] = np.split(rest[ring], [int(np.prod(shape))])
        return taken.reshape(shape)

    return cast(S, _restored(zero, grid, take))


def _parts(value: Any, zero: Any, grid: Grid) -> Iterator[tuple[Ring, Array]]:
    """What a site lacks counts as zero, and what the request did not declare is left out."""
    value = zero if value is None else value
    if isinstance(zero, Summary):
        yield from _parts(value.observed, zero.observed, grid)
        yield from _parts(_totals(value.replicates), _totals(zero.replicates), grid)
        for curve in _curves(value.replicates):
            yield from zip((COUNT, COUNT), COARSE.spread(curve)[:2], strict=True)
    elif isinstance(zero, Tally):
        yield from _parts(_totals(value), _totals(zero), grid)
        for curve in _curves(value):
            yield from zip((COUNT, COUNT, SCORE), grid.spread(curve), strict=True)
    elif isinstance(zero, Record | dict):
        given = dict(value)
        for name, part in sorted(dict(zero).items()):
            yield from _parts(given.get(name), part, grid)
    elif isinstance(zero, tuple):
        for item, part in zip(value, zero, strict=True):
            yield from _parts(item, part, grid)
    elif zero is not None:
        if np.shape(value) != np.shape(zero):
            raise ValueError(f"a sum has the shape {np.shape(value)}, not {np.shape(zero)}")
        yield _ring_of(zero), np.asarray(value)


def _restored(zero: Any, grid: Grid, take: _Take) -> Any:
    if isinstance(zero, Summary):
        observed = _restored(zero.observed, grid, take)
        totals = _restored(_totals(zero.replicates), grid, take)
        shape = (len(zero.replicates.confusion), len(COARSE.starts))
        curves = [refined(c, take(COUNT, shape), take(COUNT, shape)) for c in _curves(observed)]
        return Summary(observed=observed, replicates=_with(zero.replicates, totals, curves))
    if isinstance(zero, Tally):
        totals, shape = _restored(_totals(zero), grid, take), (1, len(grid.starts))
        curves = [
            grid.gathered(take(COUNT, shape), take(COUNT, shape), take(SCORE, shape))
            for _ in _curves(zero)
        ]
        return _with(zero, totals, curves)
    if isinstance(zero, Record):
        return type(zero)(**_restored(dict(zero), grid, take))
    if isinstance(zero, dict):
        return zero | {name: _restored(zero[name], grid, take) for name in sorted(zero)}
    if isinstance(zero, tuple):
        return tuple(_restored(part, grid, take) for part in zero)
    if zero is None:
        return None
    values = take(_ring_of(zero), np.shape(zero))
    values = values.astype(np.int64) if np.asarray(zero).dtype.kind == "i" else values
    return values if isinstance(zero, np.ndarray) else values.item()


def _ring_of(zero: object) -> Ring:
    return WEIGHT if np.asarray(zero).dtype == np.float32 else PRECISE


def _totals(tally: Tally) -> dict[str, Array]:
    return {name: values for name, values in tally if name not in _CURVES}


def _curves(tally: Tally) -> tuple[Histogram, ...]:
    """With two classes, every figure reads the second's scores alone."""
    return tally.by_class[1:] if len(tally.by_class) == 2 else (*tally.by_class, tally.top_label)


def _with(zero: Tally, totals: dict[str, Array], curves: list[Histogram]) -> Tally:
    if len(zero.by_class) == 2:
        return zero.replace(**totals, by_class=(zero.by_class[0], *curves))
    return zero.replace(**totals, by_class=tuple(curves[:-1]), top_label=curves[-1])
