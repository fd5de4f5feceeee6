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

from fedretina.core.records import Array
from fedretina.imaging import raster
from fedretina.imaging.depth import signed_to_8_bits, to_8_bits
from fedretina.imaging.picture import NoPictureError, UnreadableImageError, check_limits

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
        # Past the element's tag and length. Some devices leave out the VR between the two.
        if file.read(8)[4:6] in (b"OB", b"OW"):
            file.read(4)
        jpeg = io.BytesIO(get_frame(file, frame, number_of_frames=frame_count(header)))
        # pydicom would convert the colours a second time if the JPEG has an Adobe marker. It is
        # needed only for RGB that the JPEG itself does not declare.
        if meaning != "RGB" or {"jfif", "adobe"} & set(raster.open_image(jpeg).info):
            return raster.decode(jpeg, 0, at_least)
    samples = _samples(file, header, frame)
    if meaning == "PALETTE COLOR":
        return to_8_bits(apply_color_lut(samples, header)[..., :3])
    if samples.ndim == 3:
        return to_8_bits(samples, header.BitsStored)
    grey = _grey(samples, header)
    return ~grey if meaning == "MONOCHROME1" else grey


def _samples(file: BinaryIO, header: Dataset, frame: int) -> Array:
    syntax = syntax_of(header)
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise UnreadableImageError(
            f"it is stored as {syntax.name}; export it uncompressed"
        ) from None
    # Pillow offers itself for these compressions, but stops at 8 bits in JPEG and in colour.
    deep = header.get("BitsStored", 8) > 8
    past_pillow = deep and (syntax == uid.JPEGExtended12Bit or header.SamplesPerPixel > 1)
    if not decoder.is_available or (past_pillow and decoder.available_plugins == ("pillow",)):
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
    bits = header.get("BitsStored", 16)
    return (
        signed_to_8_bits(samples, bits) if samples.dtype.kind == "i" else to_8_bits(samples, bits)
    )
