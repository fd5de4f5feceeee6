"""One compressed frame of a DICOM file: JPEG in all its forms, JPEG-LS or JPEG 2000."""

import struct
from dataclasses import dataclass

import imagecodecs
import numpy as np

from fedretina.core.records import Array
from fedretina.imaging.picture import UnreadableImageError, check_limits

_JPEG_START, _JPEG_END, _SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
# Start-of-frame markers, which name the process.
_LOSSY, _LOSSLESS, _JPEG_LS = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA), 0xC3, 0xF7
_JFIF, _ADOBE = 0xE0, 0xEE
_J2K_START, _JP2_START = b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "
# Zeiss moves the start of each frame elsewhere, and changes every seventh byte by this mask.
_ZEISS_MASK, _ZEISS_STEP = 0x5A, 7


@dataclass(frozen=True)
class Codestream:
    """What the stream says of itself, which the DICOM header may contradict."""

    content: bytes
    rows: int
    columns: int
    channels: int
    bits: int
    # Whether it decodes to luma and chroma, and not to RGB. None if it does not say.
    ybr: bool | None = None
    # JPEG 2000 has none.
    process: int | None = None

    @property
    def is_ordinary_jpeg(self) -> bool:
        return self.process in _LOSSY and self.bits == 8

    def samples(self, bits_stored: int, signed: bool) -> Array:
        """As they were stored, with no conversion of colour."""
        samples, bits = self._decoded(), min(self.bits, bits_stored)
        if signed == (samples.dtype.kind == "i") and self.process != _LOSSLESS:
            return samples
        # JPEG knows no sign, and its lossless form keeps whatever lay in the unused bits.
        spare = 8 * samples.itemsize - bits
        return np.asarray(samples.view(f"{'ui'[signed]}{samples.itemsize}") << spare >> spare)

    def _decoded(self) -> Array:
        if self.process is None:
            return imagecodecs.jpeg2k_decode(self.content)
        if self.process == _JPEG_LS:
            return imagecodecs.jpegls_decode(self.content)
        # libjpeg would fill what is missing with grey.
        if self.content.rfind(_JPEG_END) < self.content.rfind(_SCAN):
            raise UnreadableImageError("it is truncated: its JPEG data stops early")
        space = "RGB" if self.channels == 3 else None
        return imagecodecs.jpeg8_decode(self.content, colorspace=space, outcolorspace=space)


def read_codestream(content: bytes) -> Codestream:
    """By its own markers, since devices name the wrong compression. It decodes nothing."""
    if content.startswith(_JPEG_START):
        stream = _jpeg(content)
    elif content.startswith((_J2K_START, _JP2_START)):
        stream = _jpeg_2000(content)
    elif _is_scrambled(content):
        raise UnreadableImageError(
            "its JPEG 2000 frames are scrambled, as a Zeiss Cirrus stores them; export it from "
            "the Zeiss software as standard DICOM, or as image files"
        )
    else:
        raise UnreadableImageError(
            "it is damaged or truncated: a frame is neither JPEG nor JPEG 2000"
        )
    check_limits(stream.columns, stream.rows)
    return stream


def _is_scrambled(content: bytes) -> bool:
    unmasked = np.frombuffer(content, np.uint8).copy()
    unmasked[::_ZEISS_STEP] ^= _ZEISS_MASK
    return _JP2_START in unmasked.tobytes()


def _jpeg(content: bytes) -> Codestream:
    segments: dict[int, bytes] = {}
    at = len(_JPEG_START)
    while (marker := content[at + 1]) != _SCAN[1]:
        # A marker may have any number of 0xFF bytes before it, and libjpeg forgives others too.
        if content[at] != 0xFF or marker == 0xFF:
            at += 1
            continue
        end = at + 2 + int.from_bytes(content[at + 2 : at + 4])
        segments.setdefault(marker, content[at + 4 : end])
        at = end
    process = next((m for m in segments if m in (*_LOSSY, _LOSSLESS, _JPEG_LS)), None)
    if process is None:
        raise UnreadableImageError("it is damaged, or in a rare form of JPEG; export it again")
    bits, rows, columns, channels = struct.unpack_from(">BHHB", segments[process])
    # Lossless encoders write JFIF's marker out of habit.
    ybr = _says_ybr(segments, segments[process][6:]) if process in _LOSSY else None
    return Codestream(content, rows, columns, channels, bits, ybr, process)


def _says_ybr(segments: dict[int, bytes], components: bytes) -> bool | None:
    names, sampling = components[::3], components[1::3]
    adobe = segments.get(_ADOBE, b"")
    if names.upper() == b"RGB":
        return False
    # Some devices cut Adobe's segment short of the byte that names the colour space.
    if adobe.startswith(b"Adobe") and (transform := adobe[11:12]):
        return transform != b"\0"
    # Only chroma is ever stored at a lower resolution.
    return segments.get(_JFIF, b"").startswith(b"JFIF") or len(set(sampling)) > 1 or None


def _jpeg_2000(content: bytes) -> Codestream:
    at = content.index(_J2K_START)
    right, bottom, left, top, channels, depth = struct.unpack_from(">8x4I16xHB", content, at)
    return Codestream(content, bottom - top, right - left, channels, (depth & 0x7F) + 1)
