import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedretina.core.errors import InputError
from fedretina.data.groups import column_and_value, reported_groups
from fedretina.data.manifest import Entry, Manifest
from fedretina.imaging.picture import Picture
from fedretina.settings.fields import validated
from fedretina.settings.operating import Grouping, columns_of


def manifest(patients=None, **columns):
    rows = list(zip(*columns.values(), strict=True))
    cells = (tuple((c, v) for c, v in zip(columns, row, strict=True) if v.strip()) for row in rows)
    named = zip(patients or range(len(rows)), cells, strict=True)
    return Manifest(entries=tuple(Entry(Picture("", ""), 0, str(p), "test", c) for p, c in named))


def shown(fewest, **columns):
    return list(reported_groups(manifest(**columns), list(columns), fewest)[0])


def test_ages_are_banded_and_patients_are_counted_not_images():
    ages = ["61", "069Y", "65.5", "94", "103", "42", "42", ""]
    groups, notes = reported_groups(manifest("abcdeffg", Age=ages), ["age"], 2)
    assert {k: v.tolist() for k, v in groups.items()} == {"60–69": [0, 1, 2], "90 and over": [3, 4]}
    assert [note[:12] for note in notes] == ["1 image has ", "2 images are"]


def test_a_small_group_takes_the_next_smallest_with_it():
    assert shown(3, camera="aaaaabbbbccc") == ["a", "b", "c"]
    assert shown(3, camera="aaaaabbbbcc") == ["a"]
    assert shown(3, camera="aaaaabbbbccd") == ["a", "b"]
    assert shown(3, sex="fffffm") == []
    assert shown(3, sex="fffmmm ") == ["f", "m"]


def test_a_group_is_withheld_if_another_column_nearly_has_it():
    assert shown(3, ward="aaaabbbbcccc", camera="xxxxyyyyyyyy")[3:] == ["camera=x", "camera=y"]
    assert shown(3, ward="aaaabbbbcccc", camera="xxxxxyyyyyyy") == ["ward=a", "ward=b", "ward=c"]


@given(st.integers(0, 10**6))
def test_no_small_group_is_a_sum_or_difference_of_what_is_shown(seed):
    rng = np.random.default_rng(seed)
    columns = {name: rng.choice(list("abcd"), 40, p=rng.dirichlet(np.ones(4))) for name in "xy"}
    groups, _ = reported_groups(manifest(**columns), list(columns), 5)
    known = np.array([np.ones(40), *(np.isin(range(40), rows) for rows in groups.values())])
    for cells, value in itertools.product(columns.values(), "abcd"):
        if 0 < (cells == value).sum() < 5:
            with_it = np.vstack([known, cells == value])
            assert np.linalg.matrix_rank(with_it) > np.linalg.matrix_rank(known)


def test_columns_are_read_as_typed_or_listed():
    for given_as in ("sex,Age, years", ["sex", "Age, years"]):
        columns = columns_of(validated(Grouping, {"group_by": given_as}).group_by)
        assert columns == ["sex", "Age, years"]
    assert column_and_value("Age, years=a=b", columns) == ("Age, years", "a=b")
    assert column_and_value("ward=1", columns) is None
    for bad in ("sex,", "sex,Sex", ",".join("abcdefghi")):
        with pytest.raises(InputError, match="--group-by"):
            validated(Grouping, {"group_by": bad})
