"""From an image file to the RGB picture that a backbone takes, clean or shifted."""

from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np
from PIL import Image

from fedretina.core.records import Array
from fedretina.core.seeding import generator
from fedretina.imaging.decode import read_pixels
from fedretina.imaging.devices import from_another_device
from fedretina.imaging.fundus import frame_fundus, whole_fundus
from fedretina.imaging.graham import graham, graham_original
from fedretina.imaging.oct import as_grey, flatten_retina, white_wedges
from fedretina.imaging.picture import Picture
from fedretina.imaging.shifts.registry import Canvas, shifted
from fedretina.settings.pipeline import CLEAN, OTHER_DEVICE, Modality, Pipeline, Preprocess, View


def resize(pixels: Array, height: int, width: int) -> Array:
    """The OCT paper's transform: the whole image, whatever its aspect ratio."""
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


_METHODS: Mapping[Preprocess, Callable[[Array, int, int], Array]] = {
    "resize": resize,
    "retina": flatten_retina,
    # `viewed` has framed a photograph already.
    "framed": resize,
    "graham": lambda pixels, *size: resize(graham(pixels, max(size)), *size),
    "graham-original": lambda pixels, *size: resize(graham_original(pixels, max(size)), *size),
}


def network_inputs(
    picture: Picture, pipeline: Pipeline, views: Sequence[View], *, keep_grey: bool = False
) -> list[Array]:
    """The picture's input for each view, from one decoding."""
    images = viewed(picture, pipeline.modality, max(pipeline.size), views, whole=pipeline.whole)
    return [preprocess(pixels, pipeline, keep_grey=keep_grey) for pixels in images]


def preprocess(pixels: Array, pipeline: Pipeline, *, keep_grey: bool = False) -> Array:
    """Rows × columns × RGB or, with `keep_grey`, one channel where all three would be equal."""
    result = np.atleast_3d(_METHODS[pipeline.preprocess](pixels, *pipeline.size))
    if result.shape[2] == 1:
        return result if keep_grey else np.repeat(result, 3, axis=2)
    red, green, blue = np.moveaxis(result, 2, 0)
    is_grey = keep_grey and np.array_equal(red, green) and np.array_equal(red, blue)
    return result[..., :1] if is_grey else result


def viewed(
    picture: Picture, modality: Modality, side: int, views: Sequence[View], *, whole: bool = False
) -> list[Array]:
    """The pixels of each view before preprocessing; a fundus is side × side, framed or `whole`.

    A shift's draws depend on the image's content alone, never on order, site or worker.
    """
    if modality == "fundus" and whole:
        canvas = whole_fundus(read_pixels(picture), side)
    elif modality == "fundus":
        canvas = frame_fundus(read_pixels(picture, at_least=side), side)
    else:
        pixels = read_pixels(picture, brighten=True)
        if all(view == CLEAN for view in views):
            # For a scan the identity shift changes no pixel, so it needs no mask.
            return [pixels] * len(views)
        canvas = Canvas(pixels, (~white_wedges(as_grey(pixels))).astype(np.float32), modality)
    return [_view_of(canvas, view, picture.digest) for view in views]


def _view_of(canvas: Canvas, view: View, digest: str) -> Array:
    if view.shift == OTHER_DEVICE:
        return from_another_device(canvas, view.severity, generator("copy", view.severity, digest))
    return shifted(canvas, view.shift, view.severity, generator("shift", view.shift, digest))


# The fundus paper's range. A B-scan has a top and a bottom, and only tilts.
_DEGREES = {"fundus": 120, "oct": 10}


def augmented(pixels: Array, modality: Modality, rng: np.random.Generator) -> Array:
    height, width = pixels.shape[:2]
    flipped = cv2.flip(pixels, 1) if rng.random() < 0.5 else pixels
    angle = rng.uniform(-_DEGREES[modality], _DEGREES[modality])
    turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, 1)
    return cv2.warpAffine(flipped, turn, (width, height), flags=cv2.INTER_NEAREST)
