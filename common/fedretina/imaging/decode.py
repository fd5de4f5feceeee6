"""From a file's bytes to 8-bit pixels: height × width if grey, else height × width × RGB."""

import hashlib
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedretina.data.manifest import Picture
from fedretina.records import Array


class UnreadableImageError(Exception):
    """Says why a file gives no pixels."""


def read_pixels(picture: Picture, at_least: int | None = None) -> Array:
    """With `at_least`, a JPEG may come smaller, but with a shorter side of at least that."""
    try:
        content = Path(picture.path).read_bytes()
    except OSError as error:
        raise UnreadableImageError(error.strerror) from None
    # Results are cached under the digest, so they must come from the content that it names.
    if hashlib.sha256(content).hexdigest() != picture.digest:
        raise UnreadableImageError("it changed while the run was reading it")
    try:
        return _decode(content, at_least)
    except UnidentifiedImageError:
        raise UnreadableImageError("it is not an image" if content else "it is empty") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(str(error)) from None


def _decode(content: bytes, at_least: int | None) -> Array:
    stored = Image.open(io.BytesIO(content))
    if at_least:
        stored.draft(None, (at_least, at_least))
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I;16"):
        # Pillow's own conversion clips at 255, which would turn the scan white.
        return np.asarray(np.asarray(image) >> 8, np.uint8)
    return np.asarray(image if image.mode == "L" else image.convert("RGB"))
