"""Pictures of where in an image a model found its evidence."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from fedretina.core.errors import InputError
from fedretina.core.progress import Progress, silent
from fedretina.core.records import Array
from fedretina.data.screening import unreadable
from fedretina.encoders.activation_maps import activation_maps
from fedretina.encoders.network import Network
from fedretina.imaging.graham import kept_lines
from fedretina.imaging.picture import Picture, UnreadableImageError
from fedretina.imaging.png import png_names, save_png
from fedretina.imaging.preprocess import preprocess, viewed
from fedretina.learning.model import StoredModel, probabilities_of
from fedretina.metrics.summary import decide
from fedretina.settings.pipeline import CLEAN, Pipeline

_STAGE = "Drawing activation maps"
_SHOWN_SIDE = 512
_OPACITY = 0.6
# Each stands out from its images: a scan is grey, and a photograph is orange.
_COLOURS = {"oct": (255, 110, 0), "fundus": (0, 255, 255)}


def write_explanations(
    model: StoredModel,
    pictures: Sequence[Picture],
    folder: Path,
    device: str,
    progress: Progress = silent,
) -> list[Path]:
    """Writes a PNG for each picture: the image, and beside it the predicted class's map over it.

    Files of the same names are replaced, unless one of them is among the pictures.
    """
    paths = [folder / name for name in png_names(pictures)]
    if {path.resolve() for path in paths} & {Path(each.path).resolve() for each in pictures}:
        raise InputError(f"The maps would replace the images in {folder}. Name another folder.")
    network = Network.load(model.backbone, device, model.card.pipeline.pooling)
    failures = {}
    for done, (picture, path) in enumerate(zip(pictures, paths, strict=True), start=1):
        try:
            drawn = _explained(model, network, picture)
            folder.mkdir(parents=True, exist_ok=True)
            save_png(path, drawn, synthetic=picture.synthetic)
        except UnreadableImageError as error:
            failures[picture.path] = str(error)
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
        progress(_STAGE, done, len(pictures))
    if failures:
        raise unreadable(failures)
    return paths


def _explained(model: StoredModel, network: Network, picture: Picture) -> Array:
    pipeline = model.card.pipeline
    (image,) = viewed(picture, pipeline.modality, max(pipeline.size), [CLEAN], whole=pipeline.whole)
    pixels = preprocess(image, pipeline)
    maps = activation_maps(network, model.head.weight, pixels)
    probabilities = probabilities_of((maps.mean(axis=(1, 2)) + model.head.bias)[None])
    predicted = int(decide(probabilities, model.card.threshold)[0])
    # What all classes share moves no probability.
    evidence = maps[predicted] - maps.mean(axis=0)
    # The blocks' cells are about this wide, and their edges mean nothing.
    evidence = cv2.GaussianBlur(evidence - evidence.mean(), (0, 0), 10)
    heat = np.clip(evidence / max(evidence.max(), 1e-6), 0, 1)

    shown, heat = _in_place(picture, pipeline, image, pixels, heat)
    scale = _SHOWN_SIDE / max(shown.shape[:2])
    size = [max(1, round(n * scale)) for n in shown.shape[1::-1]]
    shown = cv2.resize(shown, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    shown = np.broadcast_to(np.atleast_3d(shown), (*shown.shape[:2], 3))
    opacity = _OPACITY * cv2.resize(heat, size)[..., None]
    tinted = shown + opacity * (np.array(_COLOURS[pipeline.modality]) - shown)
    return np.hstack([shown, np.rint(tinted).astype(np.uint8)])


def _in_place(
    picture: Picture, pipeline: Pipeline, image: Array, pixels: Array, heat: Array
) -> tuple[Array, Array]:
    """The image to show, and the heat in its geometry."""
    if pipeline.preprocess not in ("resize", "graham"):
        return pixels, heat
    if pipeline.preprocess == "graham":
        rows, columns = kept_lines(image)
        stretched, heat = heat, np.zeros(image.shape[:2])
        heat[np.ix_(rows, columns)] = cv2.resize(stretched, (int(columns.sum()), int(rows.sum())))
    return viewed(picture, pipeline.modality, _SHOWN_SIDE, [CLEAN], whole=pipeline.whole)[0], heat
