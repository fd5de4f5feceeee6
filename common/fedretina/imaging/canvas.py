"""An image made ready for a shift: its pixels, and where in them the eye is."""

from dataclasses import dataclass
from typing import Literal

from fedretina.records import Array

Modality = Literal["fundus", "oct"]


@dataclass(frozen=True)
class Canvas:
    pixels: Array  # uint8: height × width if grey, else height × width × RGB
    mask: Array  # float32, height × width: 1 where the image shows the eye, 0 where it does not
    modality: Modality
    # Whether all outside the mask is blacked out, as in Shen et al.'s frame, or left as it is.
    framed: bool = False

    def __post_init__(self) -> None:
        if self.mask.shape != self.pixels.shape[:2]:
            raise ValueError(f"a mask of {self.mask.shape} cannot cover {self.pixels.shape}")
