"""Random flips and rotations of training pictures."""

import cv2
import numpy as np

from fedretina.imaging.canvas import Modality
from fedretina.records import Array

# The fundus paper's range. A B-scan has a top and a bottom, and only tilts.
_DEGREES = {"fundus": 120, "oct": 10}


def augmented(pixels: Array, modality: Modality, rng: np.random.Generator) -> Array:
    height, width = pixels.shape[:2]
    flipped = cv2.flip(pixels, 1) if rng.random() < 0.5 else pixels
    angle = rng.uniform(-_DEGREES[modality], _DEGREES[modality])
    turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, 1)
    return cv2.warpAffine(flipped, turn, (width, height), flags=cv2.INTER_NEAREST)
