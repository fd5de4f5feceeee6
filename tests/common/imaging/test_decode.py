import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, TiffImagePlugin

from clinic_files import encoded, identify, picture, pixels_of, write, write_dicom
from fedretina.core.errors import DataError
from fedretina.imaging.decode import read_pixels
from fedretina.imaging.picture import UnreadableImageError
from fedretina.imaging.preprocess import network_inputs
from fedretina.settings.pipeline import CLEAN, Pipeline

GREY, COLOUR = picture(1), picture(2, colour=True)


def assert_close(got, expected, within=0):
    assert (got.dtype, got.shape) == (np.uint8, expected.shape)
    assert np.abs(got.astype(int) - expected).max() <= within


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, suffix) for mode in ("L", "RGB", "P", "RGBA") for suffix in ("png", "tif", "bmp")]
    + [("LA", "png"), ("CMYK", "tif"), ("L", "jp2"), ("L", "pgm"), ("L", "gif")],
)
def test_a_scan_is_the_same_in_every_lossless_form(tmp_path, mode, suffix):
    Image.fromarray(GREY).convert(mode).save(tmp_path / f"a.{suffix}")
    assert_close(pixels_of(tmp_path / f"a.{suffix}"), GREY)


@pytest.mark.parametrize(
    ("mode", "suffix", "within"),
    [("RGB", "jpg", 4), ("CMYK", "jpg", 4), ("CMYK", "tif", 0), ("RGBA", "png", 0)],
)
def test_a_photograph_keeps_its_colours(tmp_path, mode, suffix, within):
    options = {"quality": 100, "subsampling": 0} if suffix == "jpg" else {}
    Image.fromarray(COLOUR).convert(mode).save(tmp_path / f"a.{suffix}", **options)
    assert_close(pixels_of(tmp_path / f"a.{suffix}"), COLOUR, within)


def test_a_palette_gives_its_colours_not_its_indices(tmp_path):
    table = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
    image = Image.fromarray(GREY)
    image.putpalette(table.tobytes())
    image.save(tmp_path / "a.png")
    assert_close(pixels_of(tmp_path / "a.png"), table[GREY])


def test_transparent_pixels_are_background_unless_all_are(tmp_path):
    rgba = np.dstack([COLOUR, np.zeros_like(GREY)])
    assert_close(pixels_of(write(tmp_path / "a.png", encoded(rgba, "PNG"))), COLOUR)
    rgba[5:, :, 3] = 255
    expected = np.concatenate([0 * COLOUR[:5], COLOUR[5:]])
    assert_close(pixels_of(write(tmp_path / "a.png", encoded(rgba, "PNG"))), expected)


@pytest.mark.parametrize(("kind", "within"), [("JPEG", 2), ("PNG", 0), ("TIFF", 0)])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied_once(tmp_path, kind, within, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100} if kind == "JPEG" else {}
    stored = encoded(np.rot90(GREY, turns), kind, exif=exif, **options)
    assert_close(pixels_of(write(tmp_path / "a", stored)), GREY, within)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("factor", [257, 256, 4095 / 255, 16, 4, 1])
def test_16_bits_give_the_8_bit_twin(tmp_path, kind, factor):
    deep = np.rint(GREY * float(factor)).astype(np.uint16)
    assert_close(pixels_of(write(tmp_path / "a", encoded(deep, kind))), GREY)


@pytest.mark.parametrize(
    "samples",
    [
        (GREY * np.uint16(257)).astype(">u2"),
        GREY * np.int32(257),
        GREY * np.int32(257) - 2**15,
        GREY / np.float32(255),
        GREY.astype(np.float32),
    ],
    ids=["big-endian", "32 bits", "signed", "0 to 1", "0.0 to 255.0"],
)
def test_other_tiff_samples_give_the_8_bit_twin(tmp_path, samples):
    assert_close(pixels_of(write(tmp_path / "a.tif", encoded(samples, "TIFF"))), GREY)


def test_a_dim_16_bit_scan_stays_dim(tmp_path):
    dim = GREY // 6
    assert_close(pixels_of(write(tmp_path / "a.tif", encoded(dim * np.uint16(257), "TIFF"))), dim)


def test_a_16_bit_tiff_whose_zero_is_white_is_turned_over(tmp_path):
    content = encoded(~GREY * np.uint16(257), "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    assert_close(
        pixels_of(write(tmp_path / "a.tif", content.replace(black_is_zero, white_is_zero))), GREY
    )


@pytest.mark.parametrize("value", [-1, 1e6, np.nan])
def test_values_of_no_known_range_are_refused(tmp_path, value):
    content = encoded(np.full((4, 4), value, np.float32), "TIFF")
    with pytest.raises(UnreadableImageError, match="16 bits"):
        pixels_of(write(tmp_path / "a.tif", content))


def test_the_pages_of_a_tiff_are_frames_but_its_thumbnail_is_not(tmp_path):
    pages = [picture(number) for number in range(3)]
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "a.tif", new=True) as file:
        for page, kind in [*((page, 0) for page in pages), (GREY[:4, :4], 1)]:
            Image.fromarray(page).save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    assert np.array_equal([read_pixels(frame) for frame in identify([tmp_path / "a.tif"])], pages)


@pytest.mark.parametrize(("at_least", "height"), [(None, 400), (50, 50), (51, 100), (401, 400)])
def test_a_jpeg_is_reduced_no_further_than_asked(tmp_path, at_least, height):
    path = write(tmp_path / "a.jpg", encoded(picture(1, True, (640, 400)), "JPEG", quality=95))
    expected = np.asarray(Image.open(path).reduce(400 // height))
    assert_close(pixels_of(path, at_least), expected, within=6)


ROWS, COLUMNS = np.ogrid[-150:150, -200:200]
RETINA = picture(3, True, (400, 300)) // 4 + np.uint8([150, 60, 20])
ROUND = RETINA * (np.hypot(ROWS, COLUMNS) < 140)[..., None]


@pytest.mark.parametrize(
    "photo",
    [0 * ROUND, ROUND // 25, RETINA, ROUND[50:-50], ROUND[..., 1], RETINA[:1, :1]],
    ids=["black", "very dark", "borderless", "cut off", "red-free", "one pixel"],
)
def test_a_poor_photograph_still_gives_an_input(tmp_path, photo):
    (only,) = identify([write(tmp_path / "a.jpg", encoded(photo, "JPEG"))])
    pipeline = Pipeline(
        modality="fundus", preprocess="resize", size=(224, 224), pooling="mean", precision="float32"
    )
    (result,) = network_inputs(only, pipeline, [CLEAN])
    assert result.shape == (224, 224, 3)
    middle = photo[len(photo) // 2, photo.shape[1] // 2]
    assert np.abs(result[112, 112].astype(int) - middle).max() <= 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP"])
def test_a_truncated_file_is_refused(tmp_path, kind):
    content = encoded(picture(1, size=(200, 200)), kind)
    with pytest.raises(UnreadableImageError, match=r"truncated|damaged"):
        pixels_of(write(tmp_path / "a", content[: len(content) * 3 // 4]))


def test_postscript_is_not_an_image(tmp_path):
    with pytest.raises(UnreadableImageError, match="not an image"):
        pixels_of(write(tmp_path / "a.png", encoded(GREY, "EPS")))


def png_header(width, height):
    """A PNG that claims a size and holds next to nothing, so decoding it would fail otherwise."""
    content = encoded(GREY, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("height", [10_001, 50_000])
def test_over_100_megapixels_is_refused_from_the_header(tmp_path, height):
    assert identify([write(tmp_path / "a.png", png_header(10_000, 10_000))])
    with pytest.raises(DataError, match=r"a\.png.*100 megapixels"):
        identify([write(tmp_path / "a.png", png_header(10_000, height))])


@pytest.mark.parametrize(("padding", "error"), [(0, UnreadableImageError), (200_000, DataError)])
def test_a_jpeg_past_the_limit_is_never_decoded(tmp_path, padding, error):
    content = encoded(GREY, "JPEG").replace(struct.pack(">HH", 32, 48), b"\x30\0\x30\0", 1)
    with pytest.raises(error, match="100 megapixels"):
        pixels_of(write(tmp_path / "a.jpg", content + bytes(padding)))


def test_a_tiff_of_over_2000_pages_is_refused(tmp_path):
    def page(number):
        tags = {256: 1, 257: 1, 258: 8, 262: 1, 273: 0, 279: 1}
        fields = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
        return b"\6\0" + fields + struct.pack("<I", 8 + 78 * number if number < 2001 else 0)

    path = write(tmp_path / "a.tif", b"II*\0\x08\0\0\0" + b"".join(map(page, range(1, 2002))))
    with pytest.raises(DataError, match="2,000 frames"):
        identify([path])


@pytest.fixture(scope="module")
def sound_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    small = picture(1, size=(8, 8))
    volume = write_dicom(folder / "v", [small, small], PatientID="1", PatientAge="061Y")
    kinds = ("JPEG", "PNG", "TIFF", "BMP")
    return folder, [volume.read_bytes(), *(encoded(small, kind) for kind in kinds)]


@settings(max_examples=300)
@given(st.integers(0, 4), st.dictionaries(st.integers(0, 800), st.integers(0, 255), max_size=4))
def test_a_damaged_file_gives_pixels_or_a_reason(sound_files, kind, changes):
    folder, contents = sound_files
    content = bytearray(contents[kind])
    for position, value in changes.items():
        content[position % len(content)] = value
    try:
        pixels = read_pixels(identify([write(folder / "a", bytes(content))])[-1])
    except (UnreadableImageError, DataError):
        assert changes
    else:
        assert (pixels.dtype, pixels.size > 0) == (np.uint8, True)
        assert pixels.shape[2:] in ((), (3,))
