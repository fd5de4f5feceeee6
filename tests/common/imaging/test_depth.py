"""Scans that were exported dim or at an unusual depth, and volumes of them."""

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from clinic_files import encoded, identify, picture, pixels_of, write, write_dicom
from fedretina.imaging.decode import read_pixels
from fedretina.imaging.oct import white_wedges
from fedretina.imaging.preprocess import viewed
from fedretina.settings.pipeline import CLEAN

# Black at the border, so that its white is no wedge.
SCAN = np.pad(picture(1, size=(256, 64)), 2)
PHOTO = picture(2, colour=True, size=(256, 64))


def scans(path):
    return np.array([viewed(frame, "oct", 320, [CLEAN])[0] for frame in identify([path])], int)


def scaled(pixels, white, dtype=np.uint16):
    return np.rint(pixels * (white / 255)).astype(dtype)


def as_png(path, frames):
    return write(path, encoded(frames[0], "PNG"))


def as_tiff(path, frames):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, "TIFF", save_all=True, append_images=rest)
    return path


def as_dicom(path, frames):
    return write_dicom(path, frames, bits=8 * frames[0].itemsize)


@pytest.mark.parametrize("save", [as_png, as_tiff, as_dicom])
@pytest.mark.parametrize(
    ("white", "dtype"),
    [(63, "u1"), (100, "u1"), (127, "u1")]
    + [(white, "u2") for white in (100, 511, 2047, 8191, 255 << 6, 16383, 32767)],
)
def test_a_scan_is_the_same_whichever_value_is_white(tmp_path, save, white, dtype):
    path = save(tmp_path / "a", [scaled(SCAN, white, dtype)])
    assert np.abs(scans(path) - SCAN).max() <= 1 + 128 // white


@pytest.mark.parametrize(
    ("samples", "header"),
    [
        (~scaled(SCAN, 100, "u1"), {"meaning": "MONOCHROME1"}),
        (scaled(SCAN, 1000), {"bits": 12}),
        (scaled(SCAN, 1500, "i2"), {"bits": 16}),
        (scaled(SCAN, 1000), {"bits": 12, "WindowCenter": 2048, "WindowWidth": 4096}),
        (np.dstack([scaled(SCAN, 100, "u1")] * 3), {"meaning": "RGB"}),
    ],
    ids=["negative", "12 bits", "signed", "wide window", "RGB"],
)
def test_other_dim_dicom_scans_reach_white(tmp_path, samples, header):
    assert np.abs(scans(write_dicom(tmp_path / "a", [samples], **header)) - SCAN).max() <= 2


def test_a_dim_jpegs_wedges_come_out_white(tmp_path):
    scan = np.random.default_rng(0).integers(0, 120, SCAN.shape, np.uint8)
    wedge = np.add.outer(5 * np.arange(len(scan)), np.arange(scan.shape[1])) < 150
    scan[wedge] = 255
    path = write(tmp_path / "a", encoded(scaled(scan, 100, "u1"), "JPEG", quality=50))
    assert pixels_of(path).max() > 107
    assert white_wedges(scans(path)[0].astype(np.uint8))[wedge].mean() > 0.99


@pytest.mark.parametrize(
    "pixels",
    [scaled(SCAN, 192, "u1"), scaled(SCAN, 31, "u1"), 0 * SCAN, SCAN[:, :128] // 2],
    ids=["bright enough", "all but blank", "black", "thumbnail"],
)
def test_other_scans_keep_their_levels(tmp_path, pixels):
    assert np.array_equal(scans(as_png(tmp_path / "a", [pixels])), [pixels])


def test_a_dark_photograph_stays_dark(tmp_path):
    (only,) = identify([as_png(tmp_path / "a", [PHOTO // 3])])
    assert viewed(only, "fundus", 64, [CLEAN], whole=True)[0].max() <= 85


@pytest.mark.parametrize("bits", range(9, 16))
def test_bits_stored_is_believed(tmp_path, bits):
    path = write_dicom(tmp_path / "a", [(SCAN // 5).astype(np.uint16) << (bits - 8)], bits=bits)
    assert np.array_equal(pixels_of(path), SCAN // 5)


@given(
    st.sampled_from([as_tiff, as_dicom]),
    st.sampled_from([(100, "u1"), *((2**bits - 1, "u2") for bits in range(8, 17))]),
    st.lists(st.integers(1, 40), min_size=1, max_size=3),
)
def test_a_volumes_frames_share_one_scale(tmp_path_factory, save, depth, divisors):
    frames = np.array([*(SCAN // divisor for divisor in divisors), SCAN])
    path = save(tmp_path_factory.mktemp("volume") / "a", scaled(frames, *depth))
    assert np.abs(scans(path) - frames).max() <= 2
    stored = np.array([read_pixels(frame) for frame in identify([path])])
    assert np.abs(stored - frames * (stored.max() / 255)).max() <= 2


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    "encode",
    [
        imagecodecs.png_encode,
        lambda rgb: imagecodecs.png_encode(np.dstack([rgb, np.full_like(rgb[..., 0], 65535)])),
        lambda rgb: imagecodecs.tiff_encode(rgb, photometric="rgb"),
        lambda rgb: imagecodecs.tiff_encode(rgb, photometric="rgb", compression="lzw"),
        lambda rgb: imagecodecs.tiff_encode(
            np.moveaxis(rgb, 2, 0).copy(), photometric="rgb", planarconfig="separate"
        ),
    ],
    ids=["PNG", "PNG with alpha", "TIFF", "LZW", "planes"],
)
def test_16_bit_colour_gives_the_8_bit_twin(tmp_path, encode, bits):
    path = write(tmp_path / "a", bytes(encode(scaled(PHOTO, 2**bits - 1))))
    assert np.array_equal(pixels_of(path), PHOTO)


def test_16_bit_grey_with_alpha_gives_the_8_bit_twin(tmp_path):
    alpha = np.full(SCAN.shape, 65535, np.uint16)
    alpha[:9] = 0
    content = imagecodecs.png_encode(np.dstack([scaled(SCAN, 4095), alpha]))
    assert np.array_equal(pixels_of(write(tmp_path / "a", bytes(content))), SCAN * (alpha > 0))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_16_bit_colour_is_turned_as_8_bit_colour_is(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    shallow = encoded(PHOTO, "PNG", exif=exif)
    start = shallow.index(b"eXIf") - 4
    chunk = shallow[start : start + 12 + int.from_bytes(shallow[start : start + 4])]
    deep = bytes(imagecodecs.png_encode(scaled(PHOTO, 4095)))
    turned = pixels_of(write(tmp_path / "deep", deep[:33] + chunk + deep[33:]))
    assert np.array_equal(turned, pixels_of(write(tmp_path / "shallow", shallow)))
