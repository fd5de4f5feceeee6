"""Names for how an image becomes features. The work itself is in `imaging` and `encoders`."""

from dataclasses import dataclass
from typing import Literal

from fedretina.core.records import Record

Modality = Literal["fundus", "oct"]

SIDE = 224
Preprocess = Literal["retina", "graham", "graham-original", "resize"]
Pooling = Literal["mean", "centre"]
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


def input_size(preprocess: Preprocess, *, fixed: bool) -> tuple[int, int]:
    """A straightened retina is a wide strip: it keeps its shape where the model allows."""
    return (160, 320) if preprocess == "retina" and not fixed else (SIDE, SIDE)
