"""Names for how an image becomes features. The work itself is in `imaging` and `encoders`."""

from dataclasses import dataclass
from typing import Literal

from fedretina.core.records import Record

Modality = Literal["fundus", "oct"]

SIDE = 224
Preprocess = Literal["retina", "graham", "graham-original", "framed", "resize"]
Pooling = Literal["mean", "centre", "layers"]
# For `layers`: the depths of the inner and the outer retina in a straightened scan, as shares of
# its height. Each is pooled by itself.
LAYER_DEPTHS = (0.43, 0.67)
Precision = Literal["float32", "bfloat16"]


class Pipeline(Record):
    """All that decides an image's features, besides the weights."""

    modality: Modality
    preprocess: Preprocess
    # Height and width of the network's input.
    size: tuple[int, int]
    pooling: Pooling
    precision: Precision

    @property
    def whole(self) -> bool:
        """Whether a photograph keeps its margin, in place of being framed."""
        return self.preprocess == "resize"


@dataclass(frozen=True, slots=True)
class View:
    """An image as it is, or under one shift."""

    shift: str = "clean"
    severity: int = 0


CLEAN = View()
# The name of a training image's copies, whose `severity` is their number.
OTHER_DEVICE = "other device"


def bands_of(pooling: Pooling) -> int:
    return len(LAYER_DEPTHS) if pooling == "layers" else 1


def input_size(preprocess: Preprocess, *, fixed: bool, patch: int = 1) -> tuple[int, int]:
    """A straightened retina is a wide strip: it keeps its shape where the model allows."""
    return in_patches((160, 320) if preprocess == "retina" and not fixed else (SIDE, SIDE), patch)


def in_patches(size: tuple[int, int], patch: int) -> tuple[int, int]:
    """The nearest size that a whole number of patches fills."""
    height, width = (max(1, round(side / patch)) * patch for side in size)
    return height, width
