"""Refuses a reply that would spoil a sum: one that is not finite, or has the wrong shape."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedretina.core.records import Array, Record, shapes_of
from fedretina.learning.moments import Moments
from fedretina.learning.probing import Probed
from fedretina.learning.temperature import TEMPERATURES, LossGrid
from fedretina.metrics.summary import REPLICATES, Summary, Tally
from fedretina.protocol import messages

# What a reply has, beside what it should have.
Pairs = Iterator[tuple[object, object]]


@dataclass(frozen=True)
class Dimensions:
    classes: int
    features: int


def check_reply(request: messages.Request[Any], reply: Record, size: Dimensions) -> None:
    """Raises ValueError, with the reason as the end of a sentence about the reply."""
    if not _finite(reply):
        hint = " (if training diverged, lower --lr)" * isinstance(request, messages.Step)
        raise ValueError(f"it holds values that are not finite{hint}")
    if any(found != wanted for found, wanted in _shapes(request, reply, size)):
        raise ValueError("it has the wrong shape")


def _finite(value: object) -> bool:
    if isinstance(value, Record):
        return all(_finite(field) for _, field in value)
    if isinstance(value, Mapping | tuple):
        return all(map(_finite, value.values() if isinstance(value, Mapping) else value))
    return not isinstance(value, float | np.ndarray) or bool(np.isfinite(value).all())


def _shapes(request: messages.Request[Any], reply: Record, size: Dimensions) -> Pairs:
    match request, reply:
        case _, messages.Census(train=train, val=val, test=test):
            for counts in (train, val, test):
                yield (counts.shape, counts.dtype.kind), ((size.classes,), "i")
                yield (counts >= 0).all(), True
        case messages.Describe(class_weights=weights), Moments() as moments:
            yield from _moments(moments, weights is not None, size)
        case messages.Probe() as probe, Probed() as probed:
            yield from _probed(probe, probed, size)
        case messages.Step() as step, messages.Stepped() as stepped:
            yield from _tally(stepped.validation, 1, size)
            yield stepped.trained is None, step.plan is None
            if stepped.trained and step.plan:
                yield shapes_of(stepped.trained.parameters), shapes_of(step.parameters)
                yield shapes_of(stepped.trained.control_change), shapes_of(step.plan.control)
        case _, messages.Validated(tally=tally, grid=grid):
            yield from _tally(tally, 1, size)
            yield from _grid(grid)
        case _, messages.Tested(shared=shared, alone=alone):
            yield from _summaries((shared, alone) if alone else (shared,), size)
        case messages.Audit() as audit, messages.Audited() as audited:
            yield len(audited.views), len(audit.views)
            yield from _summaries(audited.views, size)
            for group in audited.groups.values():
                yield len(group), len(audit.group_views)
                yield from _summaries(group, size)


def _all_of(shape: tuple[int, ...], *arrays: Array) -> Pairs:
    return ((array.shape, shape) for array in arrays)


def _moments(moments: Moments, second: bool, size: Dimensions) -> Pairs:
    yield from _all_of((size.features,), moments.features.total, moments.features.squares)
    yield moments.scatter is not None, second
    if scatter := moments.scatter:
        yield scatter.class_counts.shape, (size.classes,)
        yield scatter.class_totals.shape, (size.classes, size.features)
        yield scatter.products.shape, (size.features * (size.features + 1) // 2,)


def _probed(probe: messages.Probe, probed: Probed, size: Dimensions) -> Pairs:
    heads = len(probe.heads)
    yield (len(probed.grids), probed.slopes is not None), (heads, probe.slopes)
    for grid in probed.grids:
        yield from _grid(grid)
    if slopes := probed.slopes:
        yield slopes.losses.shape, (heads,)
        yield slopes.bias.shape, (heads, size.classes)
        yield slopes.weight.shape, (heads, size.classes, size.features)


def _grid(grid: LossGrid) -> Pairs:
    return _all_of(TEMPERATURES.shape, grid.losses, grid.flat_losses)


def _summaries(summaries: tuple[Summary, ...], size: Dimensions) -> Pairs:
    for summary in summaries:
        yield from _tally(summary.observed, 1, size)
        yield from _tally(summary.replicates, REPLICATES, size)


def _tally(tally: Tally, rows: int, size: Dimensions) -> Pairs:
    yield tally.confusion.shape, (rows, size.classes, size.classes)
    yield tally.class_losses.shape, (rows, size.classes)
    yield tally.squared_error.shape, (rows,)
    yield len(tally.by_class), size.classes
    for histogram in (*tally.by_class, tally.top_label):
        yield (histogram.bins.ndim, histogram.bins.dtype.kind), (1, "i")
        shape = (rows, histogram.bins.size)
        yield from _all_of(shape, histogram.counts, histogram.positives, histogram.score_sums)
