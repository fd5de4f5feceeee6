import os
import shutil
from pathlib import Path

import pytest

from clinic_files import by_name, encoded, manifest_of, picture, write, write_dicom, write_images
from fedretina.core.errors import DataError, InputError
from fedretina.core.records import pack, unpack
from fedretina.data.dataset import read_test_images
from fedretina.data.manifest import Manifest
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling, Splitting
from fedretina_client.config import from_node_config

CLEAN = ("train/CNV/CNV-1-1.png", "train/DRUSEN/DRUSEN-2-1.png", "test/NORMAL/NORMAL-3-1.png")


def facts(manifest):
    return [(e.picture.digest, e.label, e.patient, e.split) for e in manifest.entries]


@pytest.fixture
def clean(tmp_path):
    write_images(tmp_path / "clean", *CLEAN)
    return tmp_path / "clean"


def test_an_empty_or_missing_class_shifts_no_number(clean):
    (clean / "train/DME").mkdir()
    assert [row[1:] for row in facts(manifest_of(clean))] == [
        (0, "1", "train"),
        (2, "2", "train"),
        (3, "3", "test"),
    ]


@pytest.mark.parametrize(
    "names",
    [
        ("Training/cnv/CNV-1-1.JPG", "validation/Drusen/DRUSEN-2-1.JPEG", "Test/normal/N-3-1.PNG"),
        ("train/CNV/1/été 1.png", "train/DRUSEN/2/visit 1/a.png", "test/NORMAL/3/a.png"),
        ("CNV/train/1/a.png", "DRUSEN/train/DRUSEN-2-1.png", "NORMAL/test/3/a.png"),
        tuple(f"Clinique Générale/OCT2017 /{name}" for name in CLEAN),
    ],
)
@pytest.mark.parametrize("place", [shutil.copy, lambda file, link: link.symlink_to(file)])
def test_other_spellings_nesting_and_links_give_the_same(clean, tmp_path, names, place):
    for old, new in zip(CLEAN, names, strict=True):
        (tmp_path / "my données" / new).parent.mkdir(parents=True)
        place(clean / old, tmp_path / "my données" / new)
    assert facts(manifest_of(tmp_path / "my données")) == facts(manifest_of(clean))


@pytest.mark.parametrize(
    "form",
    [
        "{split}/{label}/{eye}",
        "{split}/{eye}/{label}",
        "{eye}/{split}/{label}",
        "{label}/{eye}/{split}",
        "export/{eye}/{label}/{split}",
    ],
)
def test_an_eyes_folder_is_no_class_and_no_patient_and_hides_no_split(tmp_path, form):
    expected = [("test", 3, "left"), ("train", 0, "left"), ("train", 0, "right")]
    for split, label, eye in expected:
        folder = form.format(split=split, label=("CNV", "", "", "NORMAL")[label], eye=eye)
        write_images(tmp_path, f"{folder}/a.png")
    manifest = manifest_of(tmp_path)
    assert sorted((e.split, e.label, e.eye) for e in manifest.entries) == expected
    assert manifest.notes[0].startswith("3 images name no patient")


def test_an_unknown_class_is_named_and_not_its_eyes_folders(tmp_path):
    write_images(tmp_path, "wet/left/a.png", "wet/right/a.png")
    with pytest.raises(DataError, match="--label-map wet=CLASS with"):
        manifest_of(tmp_path)


def test_what_operating_systems_leave_behind_is_ignored(clean):
    before = manifest_of(clean)
    clutter = [".DS_Store", "._scan.jpeg", "__MACOSX/a.jpeg", "Thumbs.db", "desktop.ini"]
    for name in [*clutter, ".ipynb_checkpoints/a.png", "@eaDir/a.jpg", "README", "notes.txt"]:
        write(clean / name, "clutter")
        write(clean / "train/CNV" / name, "clutter")
    write_dicom(clean / "DICOMDIR", [picture(0)])
    (clean / "train/CNV/up").symlink_to(clean)
    assert manifest_of(clean) == before


@pytest.mark.parametrize(
    "folders", ["01234", ["No_DR", "Mild", "Moderate", "Severe", "Proliferate_DR"]]
)
def test_grade_folders_give_the_grade(tmp_path, folders):
    write_images(tmp_path, *(f"{folder}/{grade}.png" for grade, folder in enumerate(folders)))
    assert by_name(manifest_of(tmp_path, "dr")) == {f"{g}.png": int(g >= 2) for g in range(5)}


@pytest.mark.parametrize(("folder", "remedy"), [("nAMD", "--label-map"), ("2", "--task dr")])
def test_a_folder_that_is_no_class_is_named_and_can_be_renamed(clean, folder, remedy):
    write_images(clean, f"train/{folder}/x.png")
    with pytest.raises(DataError, match=f"'{folder}'.*CNV, DME, DRUSEN, NORMAL.*{remedy}"):
        manifest_of(clean)
    assert by_name(manifest_of(clean, label_map=f"{folder}=dme"))["x.png"] == 1
    assert "x.png" not in by_name(manifest_of(clean, label_map=f"{folder}="))
    with pytest.raises(InputError, match="'AMD'"):
        manifest_of(clean, label_map=f"{folder}=AMD")


def test_a_site_renames_labels_in_its_own_settings(tmp_path):
    write_images(tmp_path, "healthy/x.png")
    site = from_node_config({"site": "east", "data": str(tmp_path), "label-map": "healthy=NORMAL"})
    assert by_name(site.manifest(Splitting())) == {"x.png": 3}


def splits_and_labels(manifest):
    return sorted((e.split, Path(e.picture.path).stem, e.label) for e in manifest.entries)


PAIRED = [("test", "1", 0), ("train", "1", 1), ("train", "2", 0)]
TRAIN, TEST = "image,level\n1,3\n2,0\n", "image,level\n1,1\n"


@pytest.mark.parametrize(
    ("train", "test", "train_table", "test_table"),
    [
        (
            "1. Images/a. Training Set",
            "1. Images/b. Testing Set",
            "2. Truth/a. Grading_Training Labels.csv",
            "2. Truth/b. Grading_Testing Labels.csv",
        ),
        ("train_images", "test_images", "trainLabels.csv", "testLabels.csv"),
        ("train", "test", "train/labels.csv", "test/labels.csv"),
        ("train", "test", "train/_classes.csv", "test/_classes.csv"),
    ],
)
def test_folders_and_tables_pair_up_by_their_split(tmp_path, train, test, train_table, test_table):
    write_images(tmp_path, f"{train}/1.jpg", f"{train}/2.jpg", f"{test}/1.jpg")
    write(tmp_path / train_table, TRAIN)
    write(tmp_path / test_table, TEST)
    assert splits_and_labels(manifest_of(tmp_path, "dr")) == PAIRED
    tables = {"labels": tmp_path / train_table, "test_labels": tmp_path / test_table}
    assert splits_and_labels(manifest_of(tmp_path, "dr", **tables)) == PAIRED
    apart = manifest_of(tmp_path / train, "dr", test=tmp_path / test, **tables)
    assert splits_and_labels(apart) == PAIRED
    tested = read_test_images(tmp_path, Reading(), Labelling(task="dr"))
    assert splits_and_labels(tested) == PAIRED[:1]


def test_each_folders_own_table_names_its_own_images(tmp_path):
    write_images(tmp_path, "east/1.png", "east/2.png", "west/photos/1.png")
    write(tmp_path / "east/labels.csv", TRAIN)
    write(tmp_path / "west/labels.csv", TEST)
    entries = manifest_of(tmp_path, "dr").entries
    referable = [entry.picture.path for entry in entries if entry.label]
    assert (len(entries), referable) == (3, [str(tmp_path / "east/1.png")])


def test_a_competitions_unlabelled_test_images_are_left_out(tmp_path):
    write_images(tmp_path, "train_images/1.png", "train_images/2.png", "test_images/3.png")
    write(tmp_path / "train.csv", TRAIN)
    write(tmp_path / "test.csv", "id_code\n3\n")
    write(tmp_path / "sample_submission.csv", "id_code,diagnosis\n3,0\n")
    manifest = manifest_of(tmp_path, "dr")
    assert splits_and_labels(manifest) == PAIRED[1:]
    assert manifest.notes[0].startswith("1 image is in no label table")


def test_a_test_folder_takes_the_place_of_the_datas_own(clean, tmp_path):
    write_images(tmp_path / "other", "DME/x.png")
    tested = manifest_of(clean, test=tmp_path / "other").of_split("test")
    assert [(Path(e.picture.path).name, e.label) for e in tested] == [("x.png", 1)]


@pytest.mark.parametrize("table", [None, "labels.csv", "test/labels.csv"])
def test_data_may_hold_only_a_test_folder_that_another_replaces(tmp_path, table):
    write_images(tmp_path, "data/test/CNV/a.png", "other/DME/x.png")
    if table:
        write(tmp_path / "data" / table, "image,label\na,CNV")
    assert splits_and_labels(manifest_of(tmp_path / "data", test=tmp_path / "other")) == [
        ("test", "x", 1)
    ]


def test_one_table_serves_data_and_its_test_folder(tmp_path):
    write_images(tmp_path, "a/1.png", "b/2.png")
    manifest = manifest_of(
        tmp_path / "a", "dr", test=tmp_path / "b", labels=write(tmp_path / "t.csv", TRAIN)
    )
    assert splits_and_labels(manifest) == [("test", "2", 0), ("train", "1", 1)]


def test_a_table_with_another_name_is_pointed_out(tmp_path):
    write_images(tmp_path, "IMAGES/1.png", "IMAGES/2.png")
    write(tmp_path / "grades.csv", TRAIN)
    with pytest.raises(DataError, match=r"grades\.csv, name that table with --labels"):
        manifest_of(tmp_path, "dr")


def test_vendor_files_are_counted_and_refused(clean, tmp_path):
    for name in ("a.e2e", "b.E2E", "c.fda", "d.fds", "e.vol"):
        write(clean / "train/CNV" / name, "vendor")
    with pytest.raises(DataError, match=r"5 file.*2 \.e2e, 1 \.fda, 1 \.fds, 1 \.vol.*Export"):
        manifest_of(clean)
    manifest = manifest_of(clean, skip_unreadable=True)
    assert (len(manifest.entries), manifest.notes[0][:7]) == (3, "5 files")
    with pytest.raises(DataError, match="Export"):
        manifest_of(write(tmp_path / "only/a.e2e", "vendor").parent, skip_unreadable=True)


def test_ddr_is_read_as_published(tmp_path):
    for split in ("train", "valid", "test"):
        write_images(tmp_path, f"{split}/007-1-000.jpg", f"{split}/007-2-000.jpg")
        write(tmp_path / f"{split}.txt", "007-1-000.jpg 2\n007-2-000.jpg 5\n")
    manifest = manifest_of(tmp_path, "dr")
    assert [row[::2] for row in splits_and_labels(manifest)] == [("test", 1), *[("train", 1)] * 2]
    assert manifest.notes[0].startswith("3 images are ungraded")


def test_a_name_that_is_not_utf_8_reaches_a_site_intact(tmp_path):
    folder = tmp_path / "CNV" / os.fsdecode(b"M\xfcller")
    for name in ("a.png", "b.png"):
        write(folder / name, encoded(picture(1), "PNG"))
    manifest = manifest_of(tmp_path)
    assert manifest.details
    assert unpack(Manifest, pack(manifest)) == manifest
