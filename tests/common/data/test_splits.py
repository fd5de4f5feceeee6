from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedretina.data.annotations import Annotation
from fedretina.data.dataset import read_manifest
from fedretina.data.manifest import SPLITS, Entry, patients_of
from fedretina.data.splits import split_up
from fedretina.imaging.picture import Picture
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Splitting


def images(patients, split=None):
    return [
        (Picture(f"{p}-{i}", f"{p:032x}{i:032x}"), Annotation(Path(), (p + i) % 4, str(p), split))
        for p in patients
        for i in range(2)
    ]


def patients_by_split(manifest):
    return [{entry.patient for entry in manifest.of_split(split)} for split in SPLITS]


@given(st.integers(0, 2**40))
def test_no_patient_is_split_and_other_patients_change_nothing(seed):
    train, val, test = patients_by_split(split_up(images(range(100)), Splitting(seed=seed)))
    assert len(train) + len(val) + len(test) == 100
    fewer = patients_by_split(split_up(images(range(0, 100, 3)), Splitting(seed=seed)))
    assert all(part <= whole for part, whole in zip(fewer, (train, val, test), strict=True))


def test_the_default_shares_are_80_10_10():
    sizes = [
        len(part) / 5000 for part in patients_by_split(split_up(images(range(5000)), Splitting()))
    ]
    assert sizes == pytest.approx([0.8, 0.1, 0.1], abs=0.015)


def test_splitting_by_image_leaks_and_warns():
    manifest = split_up(images(range(100)), Splitting(split_by="image"))
    train, _, test = patients_by_split(manifest)
    assert train & test
    assert any("Split by image" in note for note in manifest.notes)


@pytest.mark.parametrize(("val_patients", "kept"), [(99, False), (100, True)])
def test_a_val_folder_under_200_images_is_replaced(val_patients, kept):
    given_val = range(1000, 1000 + val_patients)
    everything = images(range(100), "train") + images(given_val, "val") + images([5000], "test")
    manifest = split_up(everything, Splitting())
    _, val, test = patients_by_split(manifest)
    assert (val == set(map(str, given_val))) == kept
    assert any("too few to choose on" in note for note in manifest.notes) != kept
    assert (test, len(manifest.entries)) == ({"5000"}, len(everything))


def test_the_kermany_sample_has_its_documented_patients(sample_data):
    manifest = read_manifest(sample_data / "kermany", Reading(), Splitting())
    train, val, test = patients_by_split(manifest)
    assert (len(train) + len(val), len(test), len(manifest.entries)) == (575, 245, 1325)
    assert manifest.notes == ()


def test_a_patients_number_needs_an_image_as_well_as_the_id():
    entries = [
        Entry(Picture("", digest), 0, patient, "test") for digest, patient in ("a1", "b1", "c2")
    ]
    numbers = patients_of(entries)
    assert numbers[0] == numbers[1] != numbers[2]
    assert patients_of(entries[::-1]).tolist() == numbers[::-1].tolist()
    assert patients_of([Entry(Picture("", "d"), 0, "1", "test")])[0] != numbers[0]
