import shutil

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from clinic_files import encoded, identify, picture, pixels_of, write, write_dicom
from fedretina.core.errors import DataError
from fedretina.imaging.decode import read_pixels
from fedretina.imaging.picture import UnreadableImageError

GREY, COLOUR = picture(1), picture(2, colour=True)
TWELVE = np.rint(GREY * (4095 / 255)).astype(np.uint16)
YBR = np.asarray(Image.fromarray(COLOUR).convert("YCbCr"))


def jpeg_2000(samples):
    return {"syntax": uid.JPEG2000Lossless, "streams": [encoded(samples, "JPEG2000", no_jp2=True)]}


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (GREY, {}),
        (~GREY, {"meaning": "MONOCHROME1"}),
        (~GREY, {"meaning": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}),
        (TWELVE, {"bits": 12}),
        (TWELVE | 0xF000, {"bits": 12}),
        (4095 - TWELVE, {"bits": 12, "meaning": "MONOCHROME1"}),
        (TWELVE, {"bits": 16}),
        (GREY * np.uint16(257), {"bits": 16}),
        (TWELVE.astype(np.int16), {"bits": 16}),
        (TWELVE.astype(np.int16) - 2048, {"bits": 12}),
        (TWELVE.astype(np.int16) - 2048, {"bits": 16}),
        (TWELVE.astype(np.int16) - 30 * (GREY == 0).astype(np.int16), {"bits": 16}),
        (TWELVE, {"bits": 12, "WindowCenter": 2048, "WindowWidth": 4096}),
        (
            GREY + np.uint16(1100),
            {"bits": 16, "RescaleSlope": 1, "RescaleIntercept": -100}
            | {"WindowCenter": [1128, 5], "WindowWidth": [256, 9]},
        ),
        (GREY, {"syntax": uid.ImplicitVRLittleEndian}),
        (GREY, {"syntax": uid.DeflatedExplicitVRLittleEndian}),
        (GREY, jpeg_2000(GREY)),
        (TWELVE, {"bits": 12, **jpeg_2000(TWELVE)}),
    ],
)
def test_a_scan_is_the_same_however_it_is_stored(tmp_path, samples, options):
    assert np.array_equal(pixels_of(write_dicom(tmp_path / "a", [samples], **options)), GREY)


def test_run_length_and_old_files_without_a_preamble_are_read(tmp_path):
    data = pydicom.dcmread(write_dicom(tmp_path / "a", [GREY]))
    pydicom.Dataset(data).save_as(tmp_path / "old", implicit_vr=True)
    assert b"DICM" not in (tmp_path / "old").read_bytes()
    data.compress(uid.RLELossless)
    data.save_as(tmp_path / "rle")
    assert np.array_equal([pixels_of(tmp_path / name) for name in ("old", "rle")], [GREY, GREY])


JPEG = encoded(COLOUR, "JPEG", quality=100, subsampling=0)
WITHOUT_JFIF = JPEG[:2] + JPEG[20:]
ADOBE = JPEG[:2] + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x01" + JPEG[20:]
# RGB samples that went into the JPEG as they were, with nothing in it to say so.
UNMARKED = Image.frombytes("YCbCr", (48, 32), COLOUR.tobytes())


@pytest.mark.parametrize(
    ("meaning", "stream"),
    [
        ("YBR_FULL_422", JPEG),
        ("YBR_FULL", WITHOUT_JFIF),
        ("YBR_FULL_422", ADOBE),
        ("RGB", JPEG),
        ("RGB", encoded(COLOUR, "JPEG", quality=100, keep_rgb=True)),
    ],
    ids=["JFIF", "no marker", "Adobe", "called RGB", "RGB"],
)
def test_the_colours_of_a_jpeg_are_converted_once(tmp_path, meaning, stream):
    path = write_dicom(tmp_path / "a", [COLOUR], meaning, 8, uid.JPEGBaseline8Bit, [stream])
    np.testing.assert_allclose(pixels_of(path).astype(int), COLOUR, atol=4)


def test_a_jpeg_whose_element_lacks_its_vr_is_read(tmp_path):
    path = write_dicom(tmp_path / "a", [COLOUR], "YBR_FULL", 8, uid.JPEGBaseline8Bit, [JPEG])
    write(path, path.read_bytes().replace(b"\xe0\x7f\x10\0OB\0\0", b"\xe0\x7f\x10\0"))
    np.testing.assert_allclose(pixels_of(path).astype(int), COLOUR, atol=4)


def test_rgb_that_only_the_header_declares_is_not_converted(tmp_path):
    UNMARKED.save(tmp_path / "a.jpg", quality=100, subsampling=0)
    stream = (tmp_path / "a.jpg").read_bytes()
    streams = [stream[:2] + stream[20:]]
    path = write_dicom(tmp_path / "a", [COLOUR], "RGB", 8, uid.JPEGBaseline8Bit, streams)
    np.testing.assert_allclose(pixels_of(path).astype(int), COLOUR, atol=4)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (COLOUR, {"meaning": "RGB"}),
        (YBR, {"meaning": "YBR_FULL"}),
        (COLOUR.transpose(2, 0, 1).reshape(COLOUR.shape), {"PlanarConfiguration": 1}),
        (COLOUR, jpeg_2000(COLOUR)),
        (
            COLOUR,
            {"meaning": "YBR_RCT", "syntax": uid.JPEG2000Lossless}
            | {"streams": [encoded(COLOUR, "JPEG2000", no_jp2=True, mct=1)]},
        ),
    ],
)
def test_other_colour_forms_give_rgb(tmp_path, samples, options):
    path = write_dicom(tmp_path / "a.dcm", [samples], **{"meaning": "RGB"} | options)
    np.testing.assert_allclose(pixels_of(path).astype(int), COLOUR, atol=3)


def test_a_palette_gives_its_colours(tmp_path):
    table = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint16)
    tags = {}
    for name, values in zip(("Red", "Green", "Blue"), table.T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (values * 257).tobytes()
    path = write_dicom(tmp_path / "a", [GREY], "PALETTE COLOR", **tags)
    assert np.array_equal(pixels_of(path), table[GREY])


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize(("colour", "jpeg"), [(False, False), (False, True), (True, True)])
def test_each_frame_is_a_picture_even_if_there_are_three(tmp_path, count, colour, jpeg):
    frames = [picture(number, colour) for number in range(count)]
    streams = [encoded(frame, "JPEG", quality=100, subsampling=0) for frame in frames]
    compressed = {"syntax": uid.JPEGBaseline8Bit, "streams": streams} if jpeg else {}
    meaning = "YBR_FULL" if colour else "MONOCHROME2"
    path = write_dicom(tmp_path / "v.dcm", frames, meaning, **compressed)
    pictures = identify([path])
    assert [p.path for p in pictures] == [f"{path}#{n}" for n in range(1, count + 1)]
    assert len({bytes.fromhex(p.digest) for p in pictures}) == count
    np.testing.assert_allclose(np.array([read_pixels(p) for p in pictures], int), frames, atol=4)


def test_a_frames_digest_follows_the_content_not_the_name(tmp_path):
    path = write_dicom(tmp_path / "v.dcm", [GREY, ~GREY])
    before = identify([path])
    read_pixels(before[0])
    moved = identify([tmp_path / shutil.copy(path, tmp_path / "w.dcm")])
    assert [p.digest for p in moved] == [p.digest for p in before]
    after = identify([write_dicom(path, [GREY, GREY, GREY])])
    assert not {p.digest for p in after} & {p.digest for p in before}
    with pytest.raises(UnreadableImageError, match="changed"):
        read_pixels(before[1])


@pytest.mark.parametrize("length", [140, 400, -100])
def test_a_truncated_file_is_refused(tmp_path, length):
    content = write_dicom(tmp_path / "a.dcm", [GREY]).read_bytes()
    with pytest.raises(UnreadableImageError, match="truncated"):
        pixels_of(write(tmp_path / "a.dcm", content[:length]))


@pytest.mark.parametrize(
    ("syntax", "remedy"),
    [(uid.JPEGLosslessSV1, "pip"), (uid.JPEGExtended12Bit, "pip"), (uid.MPEG2MPML, "export")],
)
def test_a_compression_without_a_decoder_names_the_remedy(tmp_path, syntax, remedy):
    with pytest.raises(UnreadableImageError, match=remedy):
        pixels_of(write_dicom(tmp_path / "a", [TWELVE], bits=12, syntax=syntax, streams=[b"\0\0"]))


@pytest.mark.parametrize(
    ("tags", "limit"),
    [({"NumberOfFrames": 2001}, "2,000 frames"), ({"Rows": 10_001, "Columns": 10_000}, "100 mega")],
)
def test_the_limits_are_checked_in_the_header(tmp_path, tags, limit):
    assert len(identify([write_dicom(tmp_path / "a", [GREY], NumberOfFrames=2000)])) == 2000
    with pytest.raises(DataError, match=limit):
        identify([write_dicom(tmp_path / "a", [GREY], **tags)])
