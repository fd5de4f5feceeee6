"""Fixed-point sums and their masks, against Python's own unbounded integers and fractions."""

from fractions import Fraction

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from fedretina.core.errors import RunError
from fedretina.privacy.masks import mask
from fedretina.privacy.ring import COUNT, PRECISE, RINGS, WEIGHT, OutOfRangeError, Vector


def as_integers(elements):
    return [sum(int(word) << 64 * i for i, word in enumerate(column)) for column in elements.T]


def masked_total(vectors, digest=bytes(32)):
    keys = {f"site {n}": X25519PrivateKey.generate() for n in range(len(vectors))}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    total = Vector.zeros(vectors[0].lengths)
    for (name, key), vector in zip(keys.items(), vectors, strict=True):
        mask(vector, name, key, public, digest)
        total.add(vector.memory)
    return total


@pytest.mark.parametrize("ring", RINGS)
@given(shares=st.lists(st.floats(-0.999, 0.999), min_size=1, max_size=8), small=st.integers(0, 90))
def test_a_value_becomes_the_nearest_integer_of_its_ring(ring, shares, small):
    values = np.array(shares) * ring.limit(3) / 2**small
    section = Vector.of([(ring, values)], 3).sections()[ring]
    expected = [round(Fraction(v) * 2**ring.fraction_bits) % 2**ring.bits for v in [*values, 1]]
    assert as_integers(section) == expected


@pytest.mark.parametrize("ring", RINGS)
@pytest.mark.parametrize("subtract", [False, True])
def test_elements_add_and_subtract_as_integers_that_wrap(ring, subtract):
    rng, lengths = np.random.default_rng(0), dict.fromkeys(RINGS, 400)
    # Bytes of 0 and 255 make every kind of carry.
    first, second = (
        Vector(lengths, rng.choice(np.uint8([0, 1, 255]), len(Vector.zeros(lengths).memory)))
        for _ in "ab"
    )
    a, b = (as_integers(vector.sections()[ring]) for vector in (first, second))
    first.add(second.memory, subtract=subtract)
    expected = [(x - y if subtract else x + y) % 2**ring.bits for x, y in zip(a, b, strict=True)]
    assert as_integers(first.sections()[ring]) == expected


def test_masks_cancel_and_a_heads_sums_lose_nothing_that_float64_has():
    rng = np.random.default_rng(1)
    parts = rng.normal(size=(5, 300)) * 10.0 ** rng.integers(-3, 12, 300)
    total = masked_total([Vector.of([(PRECISE, part)], 5) for part in parts]).values(5)[PRECISE]
    exact = [float(sum(map(Fraction, column))) for column in parts.T]
    np.testing.assert_allclose(total, exact, rtol=3e-16, atol=2e-19)


@pytest.mark.parametrize("ring", RINGS)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_values_that_sites_may_send_do_not_overflow(ring, sign):
    largest = sign * np.floor(np.nextafter(ring.limit(10), 0))
    vectors = [Vector.of([(ring, np.array([largest]))], 10) for _ in range(10)]
    assert masked_total(vectors).values(10)[ring] == pytest.approx([10 * largest], rel=1e-15)


@pytest.mark.parametrize("ring", RINGS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e19, "limit"])
def test_a_value_that_could_overflow_is_refused_and_never_clipped(ring, value):
    value = -ring.limit(10) if value == "limit" else value
    with pytest.raises(OutOfRangeError, match="with 10 sites"):
        Vector.of([(ring, np.array([0, value]))], 10)


def test_a_sum_without_one_site_or_with_one_asked_otherwise_is_an_error():
    keys = {name: X25519PrivateKey.generate() for name in "abc"}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}

    def total(digests):
        result = Vector.zeros(dict.fromkeys(RINGS, 0) | {WEIGHT: 2, COUNT: 1})
        for name, digest in digests.items():
            vector = Vector.of([(WEIGHT, np.array([0.5, -2])), (COUNT, np.array([7]))], 3)
            mask(vector, name, keys[name], public, digest)
            result.add(vector.memory)
        return result.values(len(digests))

    assert total(dict.fromkeys("abc", b"1"))[WEIGHT].tolist() == [1.5, -6]
    for digests in (dict.fromkeys("ab", b"1"), {"a": b"1", "b": b"1", "c": b"2"}):
        with pytest.raises(RunError, match="did not cancel"):
            total(digests)
