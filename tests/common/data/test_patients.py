import pytest

from clinic_files import by_name, manifest_of, picture, write, write_dicom, write_images
from fedretina.core.errors import DataError
from fedretina.data.dataset import read_manifest, read_test_images
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling, Splitting


def test_each_way_of_naming_a_patient_gives_4021(tmp_path):
    write_images(tmp_path, "DME/DME-4021-7.jpeg", "DME/4021_left.jpeg", "DME/4021/a.png")
    write_dicom(tmp_path / "DME/visit/1.2.840.17", [picture(1)], PatientID="4021 ")
    write_dicom(tmp_path / "DME/IMG-0001-00001.dcm", [picture(2)], PatientID="4021")
    manifest = manifest_of(tmp_path)
    assert [entry.patient for entry in manifest.entries] == ["4021"] * 5
    assert manifest.notes[0].startswith("All the images name the same patient")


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
