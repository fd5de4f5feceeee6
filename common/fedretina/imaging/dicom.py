"""A frame of a DICOM file, as a viewer would show it."""

import io
import math
import warnings
from typing import BinaryIO, cast

import numpy as np
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import get_frame
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, convert_color_space
from pydicom.pixels.utils import pixel_array

from fedretina.core.records import Array
from fedretina.imaging import raster
from fedretina.imaging.codestreams import Codestream, read_codestream
from fedretina.imaging.depth import Samples, to_8_bits
from fedretina.imaging.picture import NoPictureError, UnreadableImageError, check_limits

_CODESTREAMS = {
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
}
_UNDEFINED_LENGTH = 2**32 - 1
_ITEM = b"\xfe\xff\0\xe0"
_USUAL_PADDING = 128  # bytes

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
    # Zeiss leaves stray bytes after a zero byte.
    return max(int(str(header.get("NumberOfFrames") or 1).partition("\0")[0]), 1)


def syntax_of(header: Dataset) -> uid.UID:
    return uid.UID(header.file_meta.get("TransferSyntaxUID") or uid.ImplicitVRLittleEndian)


def decode(file: BinaryIO, frame: int, at_least: int | None) -> Samples:
    header = read_header(file)
    meaning = header.PhotometricInterpretation
    if syntax_of(header) in _CODESTREAMS:
        stream = _codestream(file, header, frame)
        ybr = meaning.startswith("YBR_FULL") if stream.ybr is None else stream.ybr
        photograph = ybr and stream.is_ordinary_jpeg and header.SamplesPerPixel == 3
        if photograph and (meaning != "RGB" or _could_be_ybr(stream.samples(8, signed=False))):
            # Pillow can decode it at a fraction of its size.
            return raster.decode(io.BytesIO(stream.content), 0, at_least)
        samples = _decompressed(stream, header)
    else:
        samples, ybr = _by_pydicom(file, header, frame), False
    if meaning == "PALETTE COLOR":
        return Samples(apply_color_lut(samples, header)[..., :3])
    if samples.ndim == 2:
        return _grey(samples, header)
    stored = Samples(samples, header.BitsStored)
    if ybr and _could_be_ybr(colours := to_8_bits(stored)):
        return Samples(convert_color_space(colours, "YBR_FULL", "RGB"), 8)
    return stored


def _by_pydicom(file: BinaryIO, header: Dataset, frame: int) -> Array:
    syntax = syntax_of(header)
    if syntax in uid.UncompressedTransferSyntaxes:
        inflated = cast(BinaryIO, header.buffer) if syntax.is_deflated else file
        _check_length(_enter_pixel_data(inflated, syntax), header)
    elif syntax != uid.RLELossless:
        raise UnreadableImageError(f"it is stored as {syntax.name}; export it uncompressed")
    file.seek(0)
    source = dcmread(file) if syntax.is_deflated else file
    return pixel_array(source, index=frame, transfer_syntax_uid=syntax)


def _codestream(file: BinaryIO, header: Dataset, frame: int) -> Codestream:
    length, count = _enter_pixel_data(file, syntax_of(header)), frame_count(header)
    start = file.tell()
    # Zeiss stores a single frame bare, against the standard.
    bare = count == 1 and length != _UNDEFINED_LENGTH and file.read(len(_ITEM)) != _ITEM
    file.seek(start)
    if bare:
        return read_codestream(file.read(length))
    offsets = header.get("ExtendedOffsetTable"), header.get("ExtendedOffsetTableLengths")
    extended = offsets if all(offsets) and len(offsets[0]) == len(offsets[1]) else None
    return read_codestream(
        get_frame(file, frame, number_of_frames=count, extended_offsets=extended)
    )


def _enter_pixel_data(file: BinaryIO, syntax: uid.UID) -> int:
    """Moves past the element's tag, and gives its length. Some devices leave out the VR."""
    field = file.read(8)[4:]
    if field[:2] in (b"OB", b"OW", b"OF", b"OD", b"UN") and not syntax.is_implicit_VR:
        field = file.read(4)
    if len(field) < 4:
        raise UnreadableImageError("it is a truncated DICOM file, or one without a picture")
    return int.from_bytes(field, "little" if syntax.is_little_endian else "big")


def _check_length(length: int, header: Dataset) -> None:
    """pydicom would take the first bytes, and make noise of colour that is declared grey."""
    halved = header.PhotometricInterpretation == "YBR_FULL_422"
    bits = header.BitsAllocated * (2 if halved else header.SamplesPerPixel)
    column = header.Rows * frame_count(header) * bits / 8
    expected = math.ceil(column * header.Columns)
    excess = length - expected
    # Padding is short beside a frame, and would not fill further columns exactly.
    padded = 0 < excess < expected / frame_count(header) / 16 and excess % column
    if not (padded or 0 <= excess <= min(_USUAL_PADDING, expected // 16 + 1)):
        has = "it is compressed" if length == _UNDEFINED_LENGTH else f"it has {length:,} bytes"
        raise UnreadableImageError(
            f"its pixel data's length contradicts the header: {has}, but {frame_count(header)} "
            f"frame(s) of {_declared(header)} take {expected:,}; export it again"
        )


def _declared(header: Dataset) -> str:
    return f"{header.Columns} × {header.Rows} pixels with {header.SamplesPerPixel} sample(s)"


def _decompressed(stream: Codestream, header: Dataset) -> Array:
    declared = header.Rows, header.Columns, header.SamplesPerPixel
    if (stream.rows, stream.columns, stream.channels) != declared:
        raise UnreadableImageError(
            f"its pixel data contradicts the header: it has {stream.columns} × {stream.rows} "
            f"pixels with {stream.channels} sample(s), not {_declared(header)}; export it again"
        )
    return stream.samples(header.BitsStored, bool(header.PixelRepresentation))


def _could_be_ybr(samples: Array) -> bool:
    """Taken for luma and chroma, RGB gives colours that do not exist, as a black surround does."""
    luma, blue, red = np.moveaxis(samples[::4, ::4].astype(np.float32) - (0, 128, 128), 2, 0)
    rgb = np.array([luma + 1.402 * red, luma - 0.344 * blue - 0.714 * red, luma + 1.772 * blue])
    return bool(((rgb < -48) | (rgb > 255 + 48)).any(axis=0).mean() < 0.1)


def _grey(samples: Array, header: Dataset) -> Samples:
    negative = header.PhotometricInterpretation == "MONOCHROME1"
    centres, widths = header.get("WindowCenter"), header.get("WindowWidth")
    if centres is not None and widths is not None and (width := np.ravel(widths)[0]) > 1:
        # The linear window of PS3.3 C.11.2.1.2.1; the first one is the default view.
        values = apply_modality_lut(samples, header).astype(np.float32)
        shares = np.clip((values - np.ravel(centres)[0] + 0.5) / (width - 1) + 0.5, 0, 1)
        return Samples(shares, 1, negative)
    return Samples(samples, header.get("BitsStored", 16), negative)
