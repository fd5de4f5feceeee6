from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedretina.core.errors import InputError
from fedretina.data.manifest import Entry, Manifest
from fedretina.imaging.picture import Picture
from fedretina_simulation.partitions import assign, partition

KERMANY_LABELS = np.repeat(range(4), [37205, 11348, 8616, 26315])
MANIFEST = Manifest(
    entries=[
        Entry(Picture(f"{i}.png", f"{i:064x}"), i % 4, str(i // 3), split)
        for i, split in enumerate(["train"] * 120 + ["val"] * 21 + ["test"] * 30)
    ]
)
schemes = st.sampled_from(["iid", "shards:1", "shards:3", "dirichlet:0.01", "dirichlet:5"])


@given(schemes, st.integers(1, 40), st.integers(0, 10**6))
def test_no_image_is_dropped_no_site_is_empty_and_held_out_patients_stay_whole(scheme, n, seed):
    sites = partition(MANIFEST, scheme, n, seed)
    assert Counter(e for site in sites.values() for e in site.entries) == Counter(MANIFEST.entries)
    assert len(sites) == n
    assert all(site.of_split("train") for site in sites.values())
    held_out = [{e.patient for e in site.of_split("val", "test")} for site in sites.values()]
    assert sum(map(len, held_out)) == 17
    assert sites == partition(MANIFEST, scheme, n, seed)


def classes_per_site(scheme, seeds):
    for seed in range(seeds):
        owners = assign(KERMANY_LABELS, scheme, 10, np.random.default_rng(seed))
        yield from np.count_nonzero(
            np.bincount(owners * 4 + KERMANY_LABELS, minlength=40).reshape(10, 4), axis=1
        )


def test_two_shards_skew_the_full_data_set_as_the_papers_code_does():
    shares = np.bincount(list(classes_per_site("shards:2", 150)), minlength=5)[1:] / 1500
    assert shares == pytest.approx([0.23, 0.59, 0.17, 0.005], abs=0.03)


def test_alpha_sets_the_skew():
    assert np.mean(list(classes_per_site("dirichlet:0.02", 5))) < 2
    assert set(classes_per_site("dirichlet:100", 2)) == set(classes_per_site("iid", 2)) == {4}


@pytest.mark.parametrize(("scheme", "clients"), [("iid", 121), ("shards:2", 61)])
def test_too_many_clients_are_refused(scheme, clients):
    with pytest.raises(InputError, match="120"):
        partition(MANIFEST, scheme, clients, 1)
