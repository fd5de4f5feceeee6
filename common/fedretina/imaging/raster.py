"""JPEG, PNG, TIFF and the other formats that Pillow decodes."""

import warnings
from itertools import islice
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from fedretina.core.records import Array
from fedretina.imaging.depth import Samples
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
_IN_PLANES = 2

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


def decode(file: BinaryIO, page: int, at_least: int | None) -> Samples:
    image = open_image(file)
    if page:
        image.seek(page)
        check_limits(*image.size)
    if at_least:
        image.draft(None, (at_least, at_least))
    if _has_deep_colour(image):
        return Samples(_deep_colour(file, image, page))
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which would turn the scan white.
        return Samples(np.asarray(image), negative=_is_negative(image))
    if image.has_transparency_data:
        return Samples(_on_black(np.array(image.convert("RGBA"))), 8)
    return Samples(np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB")), 8)


def _has_deep_colour(image: Image.Image) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif()[ExifTags.Base.BitsPerSample]) == 16)
    return isinstance(image, PngImageFile) and ";16" in str(image.tile)


def _deep_colour(file: BinaryIO, image: Image.Image, page: int) -> Array:
    """Pillow keeps each sample's upper byte, which leaves a 12-bit photograph all but black."""
    import imagecodecs

    exif = image.getexif()
    file.seek(0)
    if image.format == "PNG":
        samples = imagecodecs.png_decode(file.read())
    else:
        samples = imagecodecs.tiff_decode(file.read(), page)
    in_planes = image.format == "TIFF" and exif.get(ExifTags.Base.PlanarConfiguration) == _IN_PLANES
    planes = list(map(Image.fromarray, samples if in_planes else np.moveaxis(samples, 2, 0)))
    for plane in planes:
        plane.getexif()[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation, 1)
        ImageOps.exif_transpose(plane, in_place=True)
    if len(planes) == 2:  # Grey and alpha.
        planes = [planes[0], planes[0], *planes]
    upright = np.dstack([np.asarray(plane) for plane in planes])
    return _on_black(upright) if image.mode == "RGBA" else upright[..., :3]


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
