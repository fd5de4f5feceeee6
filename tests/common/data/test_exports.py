"""A device's DICOM export: pictures of other kinds, and volumes with a file for each frame."""

import json
import shutil
from pathlib import Path

import pytest
from pydicom import uid

from clinic_files import by_name, manifest_of, picture, write, write_dicom
from fedretina.core.errors import DataError

PHOTO, CAPTURE = uid.OphthalmicPhotography8BitImageStorage, uid.SecondaryCaptureImageStorage
EXPORT = {
    "scan": {"Modality": "OPT"},
    "photo": {"SOPClassUID": PHOTO, "Modality": "OP"},
    "wide": {"SOPClassUID": uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage},
    "localizer": {"SOPClassUID": PHOTO, "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    "angiogram": {"SOPClassUID": PHOTO, "ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]},
    "en-face": {"SOPClassUID": uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage},
    "slab": {"ImageType": ["DERIVED", "PRIMARY", "EN_FACE"]},
    "map": {"SOPClassUID": uid.OphthalmicThicknessMapStorage},
    "report": {"SOPClassUID": CAPTURE, "Modality": "DOC"},
    "screenshot": {"SOPClassUID": CAPTURE, "Modality": "OT"},
    "head": {"SOPClassUID": uid.CTImageStorage},
}


@pytest.mark.parametrize(
    ("task", "label", "used"), [("oct", "CNV", {"scan"}), ("dr", "2", {"photo", "wide"})]
)
def test_a_task_uses_its_own_kind_and_names_the_rest(cli, tmp_path, task, label, used):
    for name, tags in EXPORT.items():
        frames = [picture((name, n)) for n in range(3 if name == "en-face" else 1)]
        write_dicom(tmp_path / label / name, frames, PatientID="P1", **tags)
    assert set(by_name(manifest_of(tmp_path, task))) == used
    report = json.loads(cli("inspect", tmp_path, "--task", task, "--json")[1])
    assert (report["images"], report["unreadable"]) == (len(used), [])
    assert any(note.startswith(f"{11 - len(used)} DICOM files") for note in report["warnings"])
    left_out = [line for line in report["details"] if not line.startswith("Ungradable")]
    named = {Path(line.split(": ")[1]).name for line in left_out}
    assert named == set(EXPORT) - used


@pytest.mark.parametrize(("task", "label", "own"), [("oct", "CNV", "OPT"), ("dr", "2", "OP")])
def test_pictures_that_a_converter_wrapped_are_used(tmp_path, task, label, own):
    for modality in ("OT", "OP", "OPT"):
        tags = {"SOPClassUID": CAPTURE, "Modality": modality, "PatientID": "P1"}
        write_dicom(tmp_path / label / modality, [picture(modality)], **tags)
    tags = EXPORT["scan" if task == "oct" else "photo"]
    write_dicom(tmp_path / label / "other", [picture(1)], PatientID="P2", **tags)
    assert set(by_name(manifest_of(tmp_path, task))) == {"OT", own, "other"}


def test_an_export_with_nothing_for_the_task_says_so(tmp_path):
    write_dicom(tmp_path / "CNV/a", [picture(1)], SOPClassUID=PHOTO)
    with pytest.raises(DataError, match=r"task's kind.*photograph.*not a B-scan"):
        manifest_of(tmp_path)


def write_series(folder, series, numbers, **tags):
    """File IM0 has the first of the instance numbers, and so on."""
    for n, number in enumerate(numbers):
        own = {"SeriesInstanceUID": f"1.2.{series}", "InstanceNumber": number}
        write_dicom(folder / f"IM{n}", [picture((series, n))], **own, **tags)


@pytest.mark.parametrize(
    ("numbers", "middle"),
    [([10, 2, 1, 30, 9], "IM4"), ([2, 1, 0], "IM1"), ([None] * 13, "IM6"), ([1] * 11, "IM5")],
)
def test_a_series_is_a_volume_in_instance_order(tmp_path, numbers, middle):
    write_series(tmp_path / "CNV", 1, numbers)
    with pytest.raises(DataError, match=r"1 file.*--frames central:N"):
        manifest_of(tmp_path)
    assert list(by_name(manifest_of(tmp_path, frames="central:1"))) == [middle]
    whole = manifest_of(tmp_path, frames="all")
    assert (len(whole.entries), len({e.patient for e in whole.entries})) == (len(numbers), 1)


def test_patients_eyes_and_copies_are_volumes_of_their_own(tmp_path):
    for folder, patient, eye in [("a", "P1", "L"), ("b", "P1", "R"), ("c", "P2", "L")]:
        first = 10 * ord(folder)
        numbers = range(first, first + 3)
        write_series(tmp_path / "CNV" / folder, 1, numbers, PatientID=patient, Laterality=eye)
    shutil.copytree(tmp_path / "CNV/a", tmp_path / "CNV/d")
    chosen = manifest_of(tmp_path, frames="central:1").pictures()
    assert sorted(p.path for p in chosen) == [f"{tmp_path}/CNV/{name}/IM1" for name in "abcd"]


def test_frames_with_their_own_labels_and_photographs_are_no_volume(tmp_path):
    write_series(tmp_path / "scans", 1, [1, 2, 3])
    write(tmp_path / "scans/labels.csv", "image,label\nIM0,NORMAL\nIM1,CNV\nIM2,NORMAL\n")
    assert by_name(manifest_of(tmp_path / "scans")) == {"IM0": 3, "IM1": 0, "IM2": 3}
    write_series(tmp_path / "photos/2", 1, [1, 2, 3], SOPClassUID=PHOTO)
    assert len(manifest_of(tmp_path / "photos", "dr", frames="central:1").entries) == 3
