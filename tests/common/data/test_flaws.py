import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from pydicom import dcmread, uid

from clinic_files import by_name, encoded, manifest_of, picture, write, write_dicom, write_images
from fedretina.core.errors import DataError
from fedretina.core.progress import silent
from fedretina.data import screening
from fedretina.data.dataset import read_dataset, read_test_images
from fedretina.settings.reading import Reading
from fedretina.settings.recipe import Labelling, Splitting


@pytest.fixture
def decoded(monkeypatch, empty_cache):
    paths, read_pixels = [], screening.read_pixels
    monkeypatch.setattr(
        screening, "read_pixels", lambda p, side: paths.append(p.path) or read_pixels(p, side)
    )
    return paths


@pytest.fixture
def data(tmp_path):
    names = ["train/CNV/CNV-4021-1.png", "train/DME/DME-77-1.png", "test/DME/DME-88-1.png"]
    write_images(tmp_path / "data", *names)
    return tmp_path / "data"


def scored(root):
    return read_test_images(root, Reading(), Labelling())


@pytest.mark.parametrize("read", [manifest_of, scored])
def test_leaks_and_conflicts_are_counted_in_notes_and_named_in_details(data, read):
    assert read(data).notes == ()
    write_images(data, "test/DME/DME-4021-2.png")
    shutil.copy(data / "train/CNV/CNV-4021-1.png", data / "test/DME/DME-99-1.png")
    manifest = read(data)
    starts = ["1 test patient also", "1 test picture is also", "1 picture has copies with"]
    assert all(map(str.startswith, manifest.notes[:3], starts))
    assert "Patient 4021 is in train" in manifest.details[0]
    assert "DME-99-1.png (test)" in manifest.details[1]
    assert "CNV-4021-1.png (CNV)" in manifest.details[2]
    assert not any(word in " ".join(manifest.notes) for word in ("4021", ".png", str(data)))


def test_a_patient_in_the_validation_folder_and_in_training_is_a_leak(data):
    write_images(data, *(f"val/CNV/CNV-4021-{number}.png" for number in range(200)))
    assert manifest_of(data).notes[0].startswith("1 validation patient also")


@pytest.mark.parametrize(
    ("folders", "named"),
    [
        (["val"], "validation"),
        (["train"], "training"),
        (["train", "val"], "training and validation"),
    ],
)
def test_a_leak_names_the_split_that_holds_the_copy(data, folders, named):
    write_images(data, *(f"val/CNV/CNV-5-{number}.png" for number in range(200)))
    for number, folder in enumerate(folders):
        write(
            data / f"{folder}/DME/DME-{number}-1.png", (data / "test/DME/DME-88-1.png").read_bytes()
        )
    assert manifest_of(data).notes[0] == (
        f"1 test picture is also among the {named} images. A training run counts such images in "
        "its test figures, which inflates them."
    )


@pytest.mark.parametrize(
    ("kept", "fate"),
    [
        (0, "2 such test images were left out of the figures."),
        (1, "1 such test image was counted in the figures, and 1 left out."),
        (2, "2 such test images were counted in the figures."),
    ],
)
def test_a_leak_says_whether_its_images_were_scored(data, kept, fate):
    write_images(data, "test/CNV/CNV-4021-2.png", "test/CNV/CNV-4021-3.png")
    dataset = read_dataset(data, Reading(), Splitting(), silent, test_only=True)
    scored = [e for e in dataset.manifest.entries if e.patient == "4021"][:kept]
    assert dataset.flaws.with_fates([finding.note for finding in dataset.findings], scored) == (
        f"1 test patient also has non-test images in the same data set. {fate}",
    )


def test_two_exports_of_one_dicom_picture_are_copies(data):
    write_dicom(data / "train/DME/a", [picture(1)], PatientID="1")
    write_dicom(data / "test/DME/b", [picture(1)], PatientID="2")
    assert manifest_of(data).notes[0].startswith("1 test picture is also")


def test_decoding_finds_copies_in_other_formats_but_not_a_volumes_blank_frames(data):
    write_dicom(data / "train/DME/v", [0 * picture(1), picture(1), 0 * picture(1)], PatientID="1")
    assert manifest_of(data, frames="all", skip_unreadable=True).notes == ()
    Image.open(data / "train/DME/DME-77-1.png").convert("RGB").save(data / "test/DME/DME-5-1.tif")
    manifest = manifest_of(data, frames="all", skip_unreadable=True)
    assert manifest.notes[0].startswith("1 test picture is also")


def spoil(data):
    folder, jpeg = data / "train/CNV", encoded(picture(1, size=(200, 200)), "JPEG")
    write(folder / "truncated.jpg", jpeg[:-500])
    write(folder / "empty.png", b"")
    write(folder / "text.dcm", "not a picture")
    (folder / "gone.png").symlink_to(folder / "nowhere")
    os.mkfifo(folder / "pipe.png")
    return ["empty.png: it is empty", "gone.png: No such", "text.dcm: it is not", "truncated.jpg"]


def test_every_unreadable_file_is_listed_or_skipped_and_recorded(data):
    before = manifest_of(data)
    reasons = spoil(data)
    with pytest.raises(DataError, match=r"4 image.*--skip-unreadable") as raised:
        manifest_of(data)
    manifest = manifest_of(data, skip_unreadable=True)
    assert manifest.entries == before.entries
    assert manifest.notes[0].startswith("4 files")
    for reason, detail in zip(reasons, manifest.details, strict=True):
        assert reason in detail
        assert reason in str(raised.value)


def test_unreadable_training_files_do_not_stop_scoring(data):
    spoil(data)
    assert by_name(scored(data)) == {"DME-88-1.png": 1}


def test_a_folder_with_nothing_readable_is_refused(tmp_path):
    write(tmp_path / "CNV/a.png", b"")
    with pytest.raises(DataError, match=r"No image.*a\.png"):
        manifest_of(tmp_path, skip_unreadable=True)


def test_a_truncated_volume_is_never_taken_for_a_shorter_one(data):
    pages = [Image.fromarray(picture(number)) for number in range(4)]
    pages[0].save(data / "train/CNV/v.tif", save_all=True, append_images=pages[1:])
    os.truncate(data / "train/CNV/v.tif", 4000)
    assert "v.tif" in manifest_of(data, frames="all", skip_unreadable=True).details[0]


def test_a_dicom_report_is_left_out_and_counted(data):
    report = dcmread(write_dicom(data / "train/CNV/report", [picture(1)]))
    del report.Rows, report.Columns, report.PixelData
    report.SOPClassUID = uid.EncapsulatedPDFStorage
    report.save_as(data / "train/CNV/report")
    manifest = manifest_of(data)
    assert (len(manifest.entries), manifest.notes[0][:13]) == (3, "1 DICOM file ")


def test_a_file_past_a_limit_is_refused_before_any_decoding(data, decoded):
    write_dicom(data / "train/CNV/v", [picture(1)], NumberOfFrames=2001)
    with pytest.raises(DataError, match="2,000 frames"):
        manifest_of(data, frames="central:1")
    assert decoded == []


def test_images_are_decoded_only_on_request_and_only_once(data, decoded):
    manifest_of(data)
    assert decoded == []
    first = manifest_of(data, skip_unreadable=True)
    assert len(decoded) == 3
    assert (manifest_of(data, skip_unreadable=True), len(decoded)) == (first, 3)


def test_a_site_imports_no_reader_until_it_needs_one():
    code = "import sys, fedretina_client.config; print(*sys.modules)"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    imported = set(ended.stdout.split())
    assert "fedretina.data.dataset" in imported
    assert not imported & {"pandas", "pydicom", "openpyxl", "torch"}
