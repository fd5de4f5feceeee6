"""Every DICOM file that is installed with pydicom is read right, or refused by name."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_windowing

from fedretina.core.errors import DataError
from fedretina.data.dataset import read_unlabelled
from fedretina.imaging.decode import read_pixels
from fedretina.settings.reading import Decoding

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DATA = Path(pydicom.__file__).parent / "data"
FILES = [
    *sorted(DATA.rglob("*.dcm")),
    *sorted(p for p in DATA.glob("test_files/dicomdirtests/**/*") if p.is_file() and not p.suffix),
]
# Of the files that have pixel data.
REFUSED = {
    "JPEG2000-embedded-sequence-delimiter": "100 megapixels",
    "MR_truncated": "truncated",
    "SC_rgb_rle_32bit": "16 bits",
    "badVR": "damaged",
    "meta_missing_tsyntax": "without a picture",
    "nested_priv_SQ": "without a picture",
    "no_meta.": "damaged",
    "rtdose": "16 bits",
}
# The same picture in a form that needs no decoder.
TWINS = {
    "MR_small": "MR_small",
    "SC_rgb_jpeg.": "SC_rgb_jpeg_dcmd",
    "SC_jpeg_no_color_transform.": "SC_rgb_jpeg_dcmd",
    "SC_rgb_jls": "SC_rgb_rle",
    "SC_rgb_jpeg_gdcm": "SC_rgb_rle",
}
# Samples by row and column. Thomas Richter's libjpeg gave the grey ones; the colours are those
# of the words "red", "green" and "blue".
SPOTS = {
    "JPEG-lossy": {(420, 140): 244 >> 4, (230, 120): 95 >> 4},
    "JPGExtended": {(420, 140): 244 >> 4, (230, 120): 95 >> 4},
    "JPEGLSNearLossless_08": {(0, 0): 255, (5, 0): 125, (10, 0): 65, (15, 0): 30},
    "JPEGLSNearLossless_16": {(0, 0): 255, (5, 0): 32765 >> 8, (10, 0): 16385 >> 8},
    "GDCMJ2K_TextGBR": {(46, 140): (255, 0, 0), (160, 41): (0, 255, 0), (246, 31): (0, 0, 255)},
}


def entry(table, path):
    return next((value for start, value in table.items() if path.name.startswith(start)), None)


def as_pydicom_shows(path):
    """All frames, by pydicom's own decoders and windowing."""
    data = pydicom.dcmread(path)
    values = data.pixel_array if data.get("NumberOfFrames", 1) > 1 else data.pixel_array[None]
    if data.PhotometricInterpretation == "PALETTE COLOR":
        return apply_color_lut(values, data) / 257
    if "WindowCenter" in data:
        ends = apply_windowing(np.array([-1e9, 1e9]), data)
        shown = np.interp(apply_windowing(apply_modality_lut(values, data), data), ends, (0, 255))
    else:
        # A 16-bit picture may use fewer bits.
        depths = (8, 10, 12, 16) if data.BitsStored == 16 else (data.BitsStored,)
        white = next(2**bits - 1 for bits in depths if values.max() < 2**bits)
        shown = np.maximum(values, 0) * (255 / white)
    return 255 - shown if data.PhotometricInterpretation == "MONOCHROME1" else shown


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_the_file_is_read_right_or_refused_by_name(path):
    reason, lenient = entry(REFUSED, path), Decoding(skip_unreadable=True)
    if reason or "PixelData" not in pydicom.dcmread(path, force=True):
        with pytest.raises(DataError, match=reason or "picture|not an image") as refusal:
            read_unlabelled([path], lenient)
        assert str(path) in str(refusal.value)
        return
    frames = np.array([read_pixels(p) for p in read_unlabelled([path], lenient).pictures], int)
    if spots := entry(SPOTS, path):
        assert np.array_equal([frames[0][spot] for spot in spots], list(spots.values()))
        return
    twin = entry(TWINS, path)
    expected = as_pydicom_shows(path.with_stem(twin) if twin else path)
    # The near-lossless files differ from their twin by 2 levels, and YBR is rounded twice.
    np.testing.assert_allclose(frames, expected, atol=3)
