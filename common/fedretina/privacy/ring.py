"""Numbers as fixed-point integers that wrap around, where a uniform mask hides them wholly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedretina.core.errors import RunError
from fedretina.core.records import Array


class OutOfRangeError(RunError):
    """A value is not finite, or so large that the sites' sum could wrap around."""


@dataclass(frozen=True)
class Ring:
    """Elements are columns of words: one word, or the fraction's above the whole part's."""

    bits: int
    fraction_bits: int

    def limit(self, sites: int) -> float:
        """If each site's values are smaller than this, their sum cannot overflow."""
        return float(2 ** (self.bits - 1 - self.fraction_bits) // sites - 1)

    def elements(self, memory: Array) -> Array:
        return memory.view(f"<u{min(self.bits, 64) // 8}").reshape(1 + (self.bits > 64), -1)

    def encode(self, values: Array, sites: int, into: Array) -> None:
        size = np.abs(values, dtype=np.float64)
        if not (size < self.limit(sites)).all():
            raise OutOfRangeError(
                f"A value of size {size.max():.3g} cannot be added securely: with {sites} sites "
                f"it must be below {self.limit(sites):.3g}."
            )
        if self.bits > 64:
            fraction, into[1] = np.modf(size)
            into[0] = np.rint(fraction * 2.0**64)
            into[:] = np.where(values < 0, _negated(into), into)
        else:
            scaled = np.multiply(values, 2.0**self.fraction_bits, dtype=np.float64)
            into.view(f"<i{self.bits // 8}")[0] = np.rint(scaled, out=scaled)

    def decode(self, elements: Array) -> Array:
        if self.bits <= 64:
            return np.asarray(elements.view(f"<i{self.bits // 8}")[0] / 2.0**self.fraction_bits)
        negative = elements[1] >> 63 == 1
        fraction, whole = np.where(negative, _negated(elements), elements)
        return np.asarray(np.where(negative, -1, 1) * (whole + fraction / 2.0**64))

    def add(self, total: Array, part: Array) -> None:
        total += part
        if self.bits > 64:
            total[1] += total[0] < part[0]

    def subtract(self, total: Array, part: Array) -> None:
        if self.bits > 64:
            total[1] -= total[0] < part[0]
        total -= part


def _negated(elements: Array) -> Array:
    return np.stack([-elements[0], ~elements[1] + (elements[0] == 0)])


# Steps of 5e-20: a head's sums, which `exact` needs as precise as float64 gives them.
PRECISE = Ring(128, 64)
# Steps of 4e-9, of a network's weight times a site's images.
WEIGHT = Ring(64, 28)
# Steps of 1e-11, of the probabilities in one bin of a histogram.
SCORE = Ring(64, 36)
COUNT = Ring(32, 0)
RINGS = (PRECISE, WEIGHT, SCORE, COUNT)


@dataclass(frozen=True)
class Vector:
    """A section for each ring, in one block of bytes. Each section ends with a 1 for each site."""

    lengths: Mapping[Ring, int]
    memory: Array

    @classmethod
    def zeros(cls, lengths: Mapping[Ring, int]) -> Self:
        size = sum((lengths[ring] + 1) * ring.bits // 8 for ring in RINGS)
        return cls(lengths, np.zeros(size, np.uint8))

    @classmethod
    def of(cls, parts: list[tuple[Ring, Array]], sites: int) -> Self:
        vector = cls.zeros(lengths_of(parts))
        sections = vector.sections()
        for ring, values in [*parts, *((ring, np.ones(1)) for ring in RINGS)]:
            ring.encode(values.reshape(-1), sites, sections[ring][:, : values.size])
            sections[ring] = sections[ring][:, values.size :]
        return vector

    def sections(self) -> dict[Ring, Array]:
        ends = np.cumsum([(self.lengths[ring] + 1) * ring.bits // 8 for ring in RINGS])
        parts = np.split(self.memory, ends[:-1])
        return {ring: ring.elements(part) for ring, part in zip(RINGS, parts, strict=True)}

    def add(self, memory: Array, *, subtract: bool = False) -> None:
        theirs = Vector(self.lengths, memory).sections()
        for ring, mine in self.sections().items():
            (ring.subtract if subtract else ring.add)(mine, theirs[ring])

    def values(self, sites: int) -> dict[Ring, Array]:
        """Of the sum of that many sites' vectors."""
        decoded = {ring: ring.decode(section) for ring, section in self.sections().items()}
        if any(values[-1] != sites for values in decoded.values()):
            raise RunError(
                "The sites' masks did not cancel, so their sum was discarded. A reply was "
                "changed on its way, or the sites were not all asked the same."
            )
        return {ring: values[:-1] for ring, values in decoded.items()}


def lengths_of(parts: list[tuple[Ring, Array]]) -> dict[Ring, int]:
    return {ring: sum(values.size for own, values in parts if own == ring) for ring in RINGS}
