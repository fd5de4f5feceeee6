"""JPEG, PNG, TIFF and the other formats that Pillow decodes."""

import warnings
from itertools import islice
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from fedretina.core.records import Array
from fedretina.imaging.depth import signed_to_8_bits, to_8_bits
from fedretina.imaging.picture import (
    MOST_FRAMES,
    UnreadableImageError,
    check_limits,
    too_many_pixels,
)

# Named, because Pillow would otherwise hand a PostScript file called scan.png to Ghostscript.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "JPEG2000", "WEBP", "PPM", "GIF")
_THUMBNAIL = 1
_WHITE_IS_ZERO = 0

# Pillow warns of odd EXIF fields, and of sizes within our own limit. Neither harms the pixels.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin)$")


def open_image(file: BinaryIO) -> Image.Image:
    """Reads the header only."""
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_many_pixels() from None
    except UnidentifiedImageError:
        file.seek(0)
        reason = "it is not an image, or its start is damaged" if file.read(1) else "it is empty"
        raise UnreadableImageError(reason) from None
    check_limits(*image.size)
    return image


def pages_of(image: Image.Image) -> list[int]:
    """The pages that are frames of a volume. A JPEG's further pictures are previews."""
    if image.format != "TIFF":
        return [0]
    pages = []
    for number, page in enumerate(islice(ImageSequence.Iterator(image), MOST_FRAMES + 1)):
        check_limits(*page.size, number + 1)
        if not page.getexif().get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL:
            pages.append(number)
    # Raw camera files are TIFFs of this kind, with the photograph itself out of Pillow's reach.
    if not pages:
        raise UnreadableImageError("it holds only a thumbnail")
    return pages


def decode(file: BinaryIO, page: int, at_least: int | None) -> Array:
    image = open_image(file)
    if page:
        image.seek(page)
        check_limits(*image.size)
    if at_least:
        image.draft(None, (at_least, at_least))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which would turn the scan white.
        samples = np.asarray(image)
        grey = signed_to_8_bits(samples, 16) if image.mode == "I" else to_8_bits(samples)
        return ~grey if _is_negative(image) else grey
    if image.has_transparency_data:
        return _on_black(np.array(image.convert("RGBA")))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _is_negative(image: Image.Image) -> bool:
    """Pillow turns such a TIFF over by itself only up to 8 bits."""
    meaning = image.getexif().get(ExifTags.Base.PhotometricInterpretation)
    return image.format == "TIFF" and meaning == _WHITE_IS_ZERO


def _on_black(rgba: Array) -> Array:
    """What no viewer shows becomes background. An alpha of 0 throughout is only padding."""
    hidden = rgba[..., 3] == 0
    if not hidden.all():
        rgba[hidden] = 0
    return np.ascontiguousarray(rgba[..., :3])
