import numpy as np
import pandas as pd
import pytest
from PIL import Image

from clinic_files import encoded, write, write_dicom, write_medmnist


@pytest.fixture(scope="module")
def scans(oct_sites):
    return [np.asarray(Image.open(min(oct_sites[0].glob(f"{c}/*")))) for c in ("CNV", "NORMAL")]


@pytest.fixture
def predict(cli, oct_run, tmp_path):
    def run(*arguments):
        out = tmp_path / "p.csv"
        status, _, errors = cli("predict", oct_run, *arguments, "--out", out, "--overwrite")
        assert status == 0, errors
        return pd.read_csv(out, index_col="path").drop(columns="prediction"), errors

    return run


def test_one_scan_gets_the_same_probabilities_in_every_form(predict, scans, tmp_path):
    scan, other = scans
    write(tmp_path / "in/a.png", encoded(scan, "PNG"))
    write(tmp_path / "in/b.tif", encoded(scan * np.uint16(257), "TIFF"))
    write_dicom(tmp_path / "in/c", [4095 - scan * np.uint16(16)], "MONOCHROME1", bits=12)
    write_dicom(tmp_path / "in/v.dcm", [other, scan, other])
    rows, errors = predict(tmp_path / "in")
    names = ["a.png", "b.tif", "c", "v.dcm#1", "v.dcm#2", "v.dcm#3"]
    assert list(rows.index) == [str(tmp_path / "in" / name) for name in names]
    distance = (rows - rows.iloc[0]).abs().max(axis=1)
    assert list(distance < 1e-6) == [True, True, True, False, True, False]
    assert distance.iloc[3] > 0.1
    assert "Listing files: 4/4" in errors
    assert "learnt from synthetic images" in errors


def test_a_volume_gets_the_mean_of_its_chosen_frames(predict, scans, tmp_path):
    volume = write_dicom(tmp_path / "v.dcm", [scans[1], scans[0], scans[1]])
    single = write(tmp_path / "a.png", encoded(scans[0], "PNG"))
    frames, _ = predict(volume, single)
    means, errors = predict(volume, single, "--per-volume")
    assert list(means.index) == [str(volume), str(single)]
    np.testing.assert_allclose(means, [frames[:3].mean(), frames.iloc[3]], atol=1e-6)
    assert "--frames central:N" in errors
    central, errors = predict(volume, "--per-volume", "--frames", "central:1")
    np.testing.assert_allclose(central, frames[1:2], atol=1e-6)
    assert "--frames" not in errors


def test_unreadable_files_stop_it_or_are_named(cli, predict, oct_run, scans, tmp_path):
    jpeg = encoded(scans[0], "JPEG")
    files = [write(tmp_path / "a.jpg", jpeg), write(tmp_path / "half.jpg", jpeg[:3000])]
    vendor = write(tmp_path / "b.e2e", "vendor")
    for paths, cause in [(files, "half.jpg"), ([vendor], "Export"), ([tmp_path / "x"], "exist")]:
        status, _, errors = cli("predict", oct_run, *paths, "--out", tmp_path / "p.csv")
        assert (status, cause in errors, (tmp_path / "p.csv").exists()) == (2, True, False)
    rows, errors = predict(*files, vendor, "--skip-unreadable")
    assert list(rows.index) == [str(files[0])]
    assert "half.jpg: it is damaged" in errors
    assert "b.e2e: it is in a vendor's" in errors


def test_a_medmnist_file_is_no_volume(predict, tmp_path):
    write_medmnist(tmp_path / "a.npz", {"test": [0, 1]})
    rows, _ = predict(tmp_path / "a.npz", "--per-volume")
    assert list(rows.index) == [f"{tmp_path}/a.npz#test_images/{number}" for number in (0, 1)]


def test_a_name_is_no_formula_in_a_spreadsheet(predict, scans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "=cmd.jpg", encoded(scans[0], "JPEG"))
    assert list(predict("=cmd.jpg")[0].index) == ["'=cmd.jpg"]


def test_a_file_for_each_frame_is_one_volume_without_its_localizer(predict, scans, tmp_path):
    frames = [scans[1], scans[0], scans[1][:, ::-1]]
    volume = write_dicom(tmp_path / "v.dcm", frames)
    tags = {"SeriesInstanceUID": "1.2.3"}
    for number, (name, frame) in enumerate(zip("cab", frames, strict=True), start=9):
        write_dicom(tmp_path / "in" / name, [frame], InstanceNumber=number, **tags)
    write_dicom(tmp_path / "in/d", [scans[0].T], ImageType=["DERIVED", "LOCALIZER"], **tags)
    for options, names in [
        ([], "cab"),
        (["--per-volume"], "c"),
        (["--frames", "central:1"], "a"),
    ]:
        rows, errors = predict(tmp_path / "in", *options)
        assert list(rows.index) == [str(tmp_path / "in" / name) for name in names]
        np.testing.assert_allclose(rows, predict(volume, *options)[0], atol=1e-5)
        assert "in/d: its header says that it is a localizer" in errors
