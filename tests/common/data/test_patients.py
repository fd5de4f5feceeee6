import shutil
import unicodedata

import pytest

from clinic_files import by_name, manifest_of, picture, write, write_dicom, write_images
from fedretina.core.errors import DataError
from fedretina.data.dataset import read_manifest, read_test_images
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling, Splitting
from fedretina.settings.run import compose
from fedretina_simulation.sites import folder_sites, pooled


def test_each_way_of_naming_a_patient_gives_4021(tmp_path):
    write_images(tmp_path, "DME/DME-4021-7.jpeg", "DME/4021_left.jpeg", "DME/4021/a.png")
    write_dicom(tmp_path / "DME/visit/1.2.840.17", [picture(1)], PatientID="4021 ")
    write_dicom(tmp_path / "DME/IMG-0001-00001.dcm", [picture(2)], PatientID="4021")
    manifest = manifest_of(tmp_path)
    assert [entry.patient for entry in manifest.entries] == ["4021"] * 5
    assert manifest.notes[0].startswith("All the images name the same patient")


HASH = "0ab34cd56ef78ab90cd12ef34ab56cd9"
ACCENTS = [unicodedata.normalize(form, "Zoë") for form in ("NFC", "NFD")]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(
            ("DME-4021-1", other)
            for other in (
                "dme_4021_2",
                "DME 4021 2",
                "CNV.4021.2",
                f"DME-4021-2_jpeg.rf.{HASH}",
                f"DME-4021-2_jpeg_jpg.rf.{HASH}_jpg.rf.{HASH}",
                "9f86d081-DME-4021-2",
                "DME-4021-2.jpeg",
                "DME-4021-2 - Copy (2)",
                "DME-4021-2 copy",
                "4021-Left",
                f"4021_right_jpeg.rf.{HASH}",
            )
        ),
        ("20240101-left", "20240101 right"),
        tuple(f"{name}/a" for name in ACCENTS),
        ("P-17/a", "p_17/a"),
        ("left/P17/a", "images/P17/OD/a"),
    ],
)
def test_a_patient_is_found_in_both_splits_under_another_spelling(tmp_path, one, other):
    write_images(tmp_path, f"train/DME/{one}.png", f"test/DME/{other}.png", "train/DME/9/x.png")
    manifest = manifest_of(tmp_path)
    assert manifest.notes == (
        "1 test patient also has training images. A training run counts such images in its test "
        "figures, which inflates them.",
    )
    assert len({entry.patient for entry in manifest.entries}) == 2


def test_ordinary_names_and_folders_that_only_sort_name_no_patient(tmp_path):
    names = ["IMG_2024_001", "IMG_20240101_120000", "dme_20240101_1", "scan 1 2", "dme_17"]
    names += ["IDRiD_001", "007-1-000", f"image_1_jpg.rf.{HASH}", "17_OD", "17 (2)"]
    names += ["12345678-1_left"]
    names += ["left/a", "Right eye/b", "OS/c", "images/d", "dme/e", "PNG/OD/f", "L/g", "R/h"]
    write_images(tmp_path / "DME", *(f"{name}.png" for name in names))
    assert manifest_of(tmp_path).notes[0].startswith(f"{len(names)} images name no patient")


def test_a_patient_with_one_spelling_keeps_it_and_so_the_split(tmp_path):
    folders = [ACCENTS[1], "Ab_1", "L", "007", "7"]
    write_images(tmp_path / "DME", *(f"{name}/dme_5_{n}.png" for n, name in enumerate(folders)))
    for reading in ({}, {"patient_pattern": "DME/([^/]+)/"}):
        assert {e.patient for e in manifest_of(tmp_path, **reading).entries} == set(folders)


@pytest.mark.parametrize("pattern", [r"(\w+)-", "([^-]+)-", *ACCENTS])
def test_a_pattern_finds_one_patient_in_both_forms_of_an_accent(tmp_path, pattern):
    write_images(tmp_path / "DME", *(f"{name}-{n}.png" for n, name in enumerate(ACCENTS)))
    (patient,) = {e.patient for e in manifest_of(tmp_path, patient_pattern=pattern).entries}
    assert patient in ACCENTS


def test_a_table_has_one_patient_in_both_forms_of_an_accent(tmp_path):
    write_images(tmp_path, "a.png", "b.png")
    write(tmp_path / "labels.csv", "image,label,patient\na,DME,{}\nb,CNV,{}".format(*ACCENTS))
    assert len({entry.patient for entry in manifest_of(tmp_path).entries}) == 1


def test_what_one_folder_tests_and_another_trains_on_is_named(tmp_path):
    east, west = tmp_path / "east", tmp_path / "west"
    write_images(east, "train/CNV/CNV-1-1.png", "train/DME/DME-2-1.png", "test/DME/DME-3-1.png")
    write_images(west, "train/DME/DME-2-2.png", "test/DME/DME-4-1.png")
    settings = compose({"data": [east, west], "val_fraction": 0})
    # Each site says that its little pictures are ungradable.
    own = ("east: ", "west: ")
    assert all(note.startswith(own) for note in pooled(folder_sites(settings)).notes)
    write_images(west, "test/CNV/cnv_1_2.png")
    shutil.copy(east / "test/DME/DME-3-1.png", west / "train/DME/DME-5-1.png")
    whole = pooled(folder_sites(settings))
    shared = [note.partition(" is in")[0] for note in whole.notes if not note.startswith(own)]
    assert shared == ["1 picture", "1 patient id"]
    copies, patient = (line for line in whole.details if "Ungradable" not in line)
    assert all(name in copies for name in ("DME-3-1.png (test)", "DME-5-1.png (train)"))
    assert patient.startswith(f"Patient 1 is in train ({east}")


def test_without_a_name_each_image_is_a_patient_and_a_note_says_so(tmp_path):
    write_images(tmp_path, "DME/a.png", "DME/b.png")
    for number in range(2):
        write_dicom(tmp_path / f"DME/IM{number}", [picture(number)], PatientID="Anonymous")
    manifest = manifest_of(tmp_path)
    assert len({entry.patient for entry in manifest.entries}) == 4
    assert manifest.notes[0].startswith("4 images name no patient")


@pytest.mark.parametrize(
    "pattern",
    [r"^(P\d+)_", r"P\d+", r"(?P<patient>P\d+)_(left|right)$", r"(P\d+)_.*\.png", r"2024/(P\d+)"],
)
def test_a_pattern_finds_the_patient(tmp_path, pattern):
    write_images(tmp_path, "DME/2024/P17_left.png", "DME/2024/P8_right.png", "DME/DME-5-1.png")
    manifest = manifest_of(tmp_path, patient_pattern=pattern)
    assert sorted(by_name(manifest, "patient").values()) == ["5", "P17", "P8"]
    assert manifest.notes == ("1 file does not fit --patient-pattern.",)


def test_a_pattern_that_fits_nothing_is_refused(tmp_path):
    write_images(tmp_path / "data7", "DME/a.png")
    with pytest.raises(DataError, match=r"--patient-pattern.*a\.png"):
        manifest_of(tmp_path / "data7", patient_pattern=r"\d+")


@pytest.mark.parametrize(
    "age", [{"PatientAge": "064Y"}, {"PatientBirthDate": "19590602", "StudyDate": "20240601"}]
)
def test_a_dicom_header_gives_columns_that_the_table_overrides(tmp_path, age):
    device = {"Manufacturer": "Acme", "ManufacturerModelName": "X 2", "ImageLaterality": "L"}
    for name in "ab":
        write_dicom(
            tmp_path / name, [picture(name)], PatientID="7", PatientSex="F", **device, **age
        )
    write(tmp_path / "labels.csv", "image,label,patient,Sex\na,CNV,,\nb,DME,P2,M")
    rows = [
        (entry.patient, *map(entry.column, ("camera", "sex", "age", "eye")))
        for entry in manifest_of(tmp_path).entries
    ]
    assert rows == [("7", "Acme X 2", "F", "64", "L"), ("P2", "Acme X 2", "M", "64", "L")]


def test_a_volume_needs_a_choice_of_frames(tmp_path):
    write_dicom(tmp_path / "CNV/v.dcm", [picture(n) for n in range(3)])
    with pytest.raises(DataError, match=r"v\.dcm.*--frames central:N.*--frames all"):
        manifest_of(tmp_path)
    with pytest.raises(DataError, match="--frames"):
        read_test_images(tmp_path, Reading(), Labelling())


@pytest.mark.parametrize(
    ("frames", "numbers"),
    [("all", "1234567"), ("central:1", "4"), ("central:3", "345"), ("central:99", "1234567")],
)
def test_the_chosen_frames_are_the_middle_ones(tmp_path, frames, numbers):
    write_dicom(tmp_path / "CNV/v.dcm", [picture(n) for n in range(7)], PatientID="9")
    patients = by_name(manifest_of(tmp_path, frames=frames), "patient")
    assert patients == {f"v.dcm#{number}": "9" for number in numbers}


def test_a_volume_without_a_patient_is_never_split(tmp_path):
    for volume in range(12):
        write_dicom(tmp_path / f"CNV/{volume}", [picture((volume, n)) for n in range(3)])
    manifest = read_manifest(tmp_path, Reading(frames="all"), Splitting(test_fraction=0.4))
    assert len({(e.picture.volume, e.split) for e in manifest.entries}) == 12
    assert len({e.patient for e in manifest.entries}) == 12
    assert len({e.split for e in manifest.entries}) > 1
