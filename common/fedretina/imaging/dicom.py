"""A frame of a DICOM file, as a viewer would show it."""

import io
import warnings
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import pixel_array

from fedretina.imaging import raster
from fedretina.imaging.depth import to_8_bits
from fedretina.imaging.unreadable import NoPictureError, UnreadableImageError, check_limits
from fedretina.records import Array

_PIXEL_DATA_HEADER_BYTES = 12

# Real devices break small rules of the standard, and pydicom's warnings quote patients' details.
warnings.filterwarnings("ignore", module=r"pydicom\.")


def read_header(file: BinaryIO) -> Dataset:
    """Leaves the file at the start of its pixel data."""
    header = dcmread(file, stop_before_pixels=True, force=True)
    if not (header.get("Rows") and header.get("Columns")):
        kind = uid.UID(header.get("SOPClassUID") or "")
        if kind.type == "SOP Class" and "Image" not in kind.name:
            raise NoPictureError(f"it is a DICOM file without a picture ({kind.name})")
        raise UnreadableImageError("it is a truncated DICOM file, or one without a picture")
    check_limits(header.Columns, header.Rows, frame_count(header))
    return header


def frame_count(header: Dataset) -> int:
    return max(int(header.get("NumberOfFrames") or 1), 1)


def syntax_of(header: Dataset) -> uid.UID:
    return uid.UID(header.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)


def decode(file: BinaryIO, frame: int, at_least: int | None) -> Array:
    header = read_header(file)
    syntax, meaning = syntax_of(header), header.PhotometricInterpretation
    if syntax == uid.JPEGBaseline8Bit and header.SamplesPerPixel == 3:
        file.seek(_PIXEL_DATA_HEADER_BYTES, io.SEEK_CUR)
        jpeg = io.BytesIO(get_frame(file, frame, number_of_frames=frame_count(header)))
        # pydicom would convert the colours a second time if the JPEG has an Adobe marker. It is
        # needed only for RGB that the JPEG itself does not declare.
        if meaning != "RGB" or {"jfif", "adobe"} & set(raster.open_image(jpeg).info):
            return raster.decode(jpeg, 0, at_least)
    samples = _samples(file, syntax, frame)
    if meaning == "PALETTE COLOR":
        return to_8_bits(apply_color_lut(samples, header)[..., :3])
    if samples.ndim == 3:
        return to_8_bits(samples, header.BitsStored)
    grey = _grey(samples, header)
    return ~grey if meaning == "MONOCHROME1" else grey


def _samples(file: BinaryIO, syntax: uid.UID, frame: int) -> Array:
    try:
        available = get_decoder(syntax).is_available
    except NotImplementedError:
        raise UnreadableImageError(
            f"it is stored as {syntax.name}; export it uncompressed"
        ) from None
    if not available:
        raise UnreadableImageError(
            f"its compression, {syntax.name}, needs a decoder: pip install 'pylibjpeg[all]'"
        )
    file.seek(0)
    if syntax.is_deflated:
        return pixel_array(dcmread(file), index=frame)
    return pixel_array(file, index=frame, transfer_syntax_uid=syntax)


def _grey(samples: Array, header: Dataset) -> Array:
    centres, widths = header.get("WindowCenter"), header.get("WindowWidth")
    if centres is not None and widths is not None and (width := np.ravel(widths)[0]) > 1:
        # The linear window of PS3.3 C.11.2.1.2.1; the first one is the default view.
        values = apply_modality_lut(samples, header).astype(np.float32)
        return to_8_bits(np.clip((values - np.ravel(centres)[0] + 0.5) / (width - 1) + 0.5, 0, 1))
    if samples.dtype.kind != "i":
        return to_8_bits(samples, header.get("BitsStored", 16))
    if samples.min() < 0:
        return to_8_bits(samples.astype(np.int64) + 2 ** (header.BitsStored - 1), header.BitsStored)
    # Many devices call their samples signed, and use no negative one.
    return to_8_bits(samples, 16 if header.BitsStored == 16 else header.BitsStored - 1)
