import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedretina.core.errors import DamagedError
from fedretina.core.records import (
    Array,
    Record,
    Sums,
    pack,
    read_record,
    shape_of,
    total,
    unpack,
    write_record,
)
from fedretina.metrics.summary import tally, zero_tally


class Counts(Sums):
    images: int
    by_view: tuple[Array, ...]
    by_group: dict[str, float]
    gradient: Array | None = None


class Earlier(Record):
    images: int


class Later(Earlier):
    minimum: int | None = None
    later_fields = frozenset({"minimum"})


def test_sums_add_field_by_field():
    first = Counts(images=1, by_view=(np.array([1, 2]),), by_group={"a": 1, "b": 2})
    second = Counts(images=2, by_view=(np.array([3, 4]),), by_group={"b": 5}, gradient=np.ones(1))
    summed = total([first, second])
    assert (summed.images, summed.by_group) == (3, {"a": 1, "b": 7})
    assert (summed.by_view[0].tolist(), summed.gradient.tolist()) == ([4, 6], [1])


@given(st.integers(0, 300), st.integers(2, 5))
def test_a_tally_has_one_shape_for_any_number_of_images(images, classes):
    rng = np.random.default_rng(images)
    counted = tally(rng.normal(size=(images, classes)), rng.integers(classes, size=images))
    assert shape_of(counted) == shape_of(zero_tally(classes)) != shape_of(zero_tally(classes + 1))
    torn = counted.top_label.replace(counts=np.zeros((1, images + 1)))
    assert shape_of(counted.replace(top_label=torn)) != shape_of(counted)


@given(st.integers(2, 200))
def test_a_tally_can_be_decided_at_another_threshold(images):
    rng = np.random.default_rng(images)
    logits, labels = rng.normal(size=(images, 2)), rng.integers(2, size=images)
    scores = 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))
    ordered = np.sort(scores)
    threshold = ordered[np.diff(ordered).argmax() :][:2].mean()
    expected = [
        [((labels == k) & ((scores >= threshold) == c)).sum() for c in (0, 1)] for k in (0, 1)
    ]
    assert tally(logits, labels).at_threshold(threshold).confusion[0].tolist() == expected


def test_a_later_field_reaches_only_a_reader_that_knows_it():
    assert unpack(Earlier, pack(Later(images=1, minimum=5))) == Earlier(images=1)
    assert unpack(Later, pack(Later(images=1, minimum=5))).minimum == 5
    assert unpack(Later, pack(Earlier(images=1))).minimum is None


def test_no_changed_byte_gives_another_record(tmp_path):
    path, record = tmp_path / "state", Counts(images=7, by_view=(np.arange(3.0),), by_group={})
    write_record(path, record)
    content, refused = path.read_bytes(), 0
    for position in range(len(content)):
        path.write_bytes(
            content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        )
        try:
            assert pack(read_record(Counts, path)) == pack(record)
        except DamagedError:
            refused += 1
    # All but the digest's own name, without which the file reads as one of the first release.
    assert refused == len(content) - len("sha256")
    path.write_bytes(pack(record))
    assert read_record(Counts, path).images == 7
