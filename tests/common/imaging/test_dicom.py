import shutil

import imagecodecs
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


def test_video_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(UnreadableImageError, match=r"MPEG2.*export"):
        pixels_of(write_dicom(tmp_path / "a", [GREY], syntax=uid.MPEG2MPML, streams=[b"\0\0"]))


@pytest.mark.parametrize(
    ("tags", "limit"),
    [({"NumberOfFrames": 2001}, "2,000 frames"), ({"Rows": 10_001, "Columns": 10_000}, "100 mega")],
)
def test_the_limits_are_checked_in_the_header(tmp_path, tags, limit):
    assert len(identify([write_dicom(tmp_path / "a", [GREY], NumberOfFrames=2000)])) == 2000
    with pytest.raises(DataError, match=limit):
        identify([write_dicom(tmp_path / "a", [GREY], **tags)])


def lossless_jpeg(samples, bits):
    space = {"colorspace": "RGB", "outcolorspace": "RGB"} if samples.ndim == 3 else {}
    return imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=bits, **space)


LOSSLESS = {
    uid.JPEGLosslessSV1: lossless_jpeg,
    uid.JPEGLossless: lossless_jpeg,
    uid.JPEGLSLossless: lambda samples, _: imagecodecs.jpegls_encode(samples),
    uid.JPEG2000Lossless: lambda samples, bits: imagecodecs.jpeg2k_encode(
        samples, level=0, codecformat="J2K", bitspersample=bits
    ),
}


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("original", "meaning"), [(GREY, "MONOCHROME2"), (COLOUR, "RGB")])
def test_lossless_compression_changes_no_pixel(tmp_path, syntax, bits, original, meaning):
    pair = [original, original[::-1].copy()]
    frames = [frame.astype("u1" if bits == 8 else "u2") << (bits - 8) for frame in pair]
    streams = [bytes(LOSSLESS[syntax](frame, bits)) for frame in frames]
    path = write_dicom(tmp_path / "a", frames, meaning, bits, syntax, streams)
    assert np.array_equal([read_pixels(frame) for frame in identify([path])], pair)


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_compressed_samples_keep_their_sign_and_their_ybr(tmp_path, syntax):
    signed = TWELVE.astype(np.int16) - 2048
    stream = bytes(LOSSLESS[syntax](signed.view(np.uint16) & 0xFFF, 12))
    path = write_dicom(tmp_path / "a", [signed], bits=12, syntax=syntax, streams=[stream])
    assert np.array_equal(pixels_of(path), GREY)
    path = write_dicom(path, [YBR], "YBR_FULL", 8, syntax, [bytes(LOSSLESS[syntax](YBR, 8))])
    np.testing.assert_allclose(pixels_of(path).astype(int), COLOUR, atol=3)


@pytest.mark.parametrize(("original", "meaning"), [(GREY, "MONOCHROME2"), (COLOUR, "YBR_FULL")])
def test_12_bit_jpeg_is_read(tmp_path, original, meaning):
    deep = original * np.uint16(16)
    stream = bytes(imagecodecs.jpeg8_encode(deep, 100, bitspersample=12, subsampling="444"))
    path = write_dicom(tmp_path / "a", [deep], meaning, 12, uid.JPEGExtended12Bit, [stream])
    np.testing.assert_allclose(pixels_of(path).astype(int), original, atol=3)


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_half_of_a_compressed_frame_is_refused(tmp_path, syntax):
    stream = bytes(LOSSLESS[syntax](GREY, 8))
    path = write_dicom(tmp_path / "a", [GREY], syntax=syntax, streams=[stream[: len(stream) // 2]])
    with pytest.raises(UnreadableImageError, match="truncated"):
        pixels_of(path)


FUNDUS = np.pad(COLOUR, ((8, 8), (8, 8), (0, 0)))
AS_IT_IS = bytes(
    imagecodecs.jpeg8_encode(
        FUNDUS, 100, colorspace="YCbCr", outcolorspace="YCbCr", subsampling="444"
    )
)


@pytest.mark.parametrize(
    ("meaning", "stream"),
    [
        ("RGB", AS_IT_IS),
        ("RGB", AS_IT_IS[:2] + b"\xff\xee\0\x0cAdobe\0\0\0\0\0" + AS_IT_IS[20:]),
        ("YBR_FULL", encoded(FUNDUS, "JPEG", quality=100, keep_rgb=True)),
        ("YBR_FULL_422", encoded(FUNDUS, "JPEG2000", no_jp2=True, mct=1)),
    ],
    ids=["RGB marked JFIF", "half an Adobe marker", "RGB called YBR", "JPEG 2000 called YBR"],
)
def test_colours_are_right_where_header_and_markers_disagree(tmp_path, meaning, stream):
    syntax = uid.JPEGBaseline8Bit if stream[1] == 0xD8 else uid.JPEG2000Lossless
    path = write_dicom(tmp_path / "a", [FUNDUS], meaning, 8, syntax, [stream])
    np.testing.assert_allclose(pixels_of(path).astype(int), FUNDUS, atol=4)


@pytest.mark.parametrize(
    "syntax",
    [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian],
)
@pytest.mark.parametrize(
    ("frames", "declared"),
    [
        ([COLOUR], {"SamplesPerPixel": 1}),
        ([COLOUR * np.uint16(257)] * 2, {"SamplesPerPixel": 1, "bits": 16}),
        ([GREY], {"SamplesPerPixel": 3, "PlanarConfiguration": 0, "meaning": "RGB"}),
        ([YBR], {"meaning": "YBR_FULL_422"}),
        ([TWELVE], {"BitsAllocated": 8}),
        ([GREY] * 3, {"NumberOfFrames": 1}),
        ([GREY] * 20, {"NumberOfFrames": 19}),
        ([GREY] * 2, {"NumberOfFrames": 3}),
        ([picture(1, size=(200, 150))], {"Columns": 199}),
    ],
)
def test_pixel_data_of_another_length_than_declared_is_refused(tmp_path, frames, declared, syntax):
    with pytest.raises(UnreadableImageError, match="length contradicts the header"):
        read_pixels(identify([write_dicom(tmp_path / "a", frames, syntax=syntax, **declared)])[0])


def test_padding_after_the_pixels_is_no_contradiction(tmp_path):
    scan = picture(1, size=(201, 151))
    for padding in (1, 369):
        path = write_dicom(tmp_path / "a", [scan], PixelData=scan.tobytes() + bytes(padding))
        assert np.array_equal(pixels_of(path), scan)


@pytest.mark.parametrize("syntax", [*LOSSLESS, uid.JPEGBaseline8Bit], ids=lambda s: s.keyword)
def test_compressed_colour_that_is_declared_grey_is_refused(tmp_path, syntax):
    stream = bytes(LOSSLESS[syntax](COLOUR, 8)) if syntax in LOSSLESS else JPEG
    with pytest.raises(UnreadableImageError, match="contradicts the header"):
        pixels_of(write_dicom(tmp_path / "a", [GREY], syntax=syntax, streams=[stream]))


@pytest.mark.filterwarnings("ignore:Invalid value for VR IS")
@pytest.mark.parametrize("count", [1, 2])
def test_a_scrambled_zeiss_file_is_not_called_damaged(tmp_path, count):
    plain = encoded(GREY, "JPEG2000")
    scrambled = np.roll(np.frombuffer(plain, np.uint8), len(plain) * 3 // 5)
    scrambled[::7] ^= 0x5A
    options = {"syntax": uid.JPEG2000Lossless, "Manufacturer": "Carl Zeiss Meditec"}
    path = write_dicom(tmp_path / "a", [GREY], streams=[plain], **options)
    assert np.array_equal(pixels_of(path), GREY)
    write_dicom(path, [GREY] * count, streams=[scrambled.tobytes()] * count, **options)
    content = path.read_bytes()
    if count == 1:
        start = content.index(b"\xe0\x7f\x10\0OB\0\0") + 8
        content = content[:start] + len(plain).to_bytes(4, "little") + scrambled.tobytes()
    else:
        content = content.replace(b"IS\x02\x002 ", b"IS\x04\x002\0\x07x")
    with pytest.raises(UnreadableImageError, match="scrambled, as a Zeiss Cirrus") as refusal:
        read_pixels(identify([write(path, content)])[-1])
    assert "damaged" not in str(refusal.value)
