"""Retinal foundation models, which are timm architectures with weights that a user must fetch."""

from dataclasses import dataclass

Colour = tuple[float, float, float]
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class FoundationModel:
    architecture: str
    # What it was trained with.
    side: int
    mean: Colour
    std: Colour


FOUNDATION_MODELS = {
    "retfound": FoundationModel("vit_large_patch16_224", 224, *_IMAGENET),
    "retfound-dinov2": FoundationModel("vit_large_patch14_dinov2", 224, *_IMAGENET),
    "retfound-green": FoundationModel(
        "vit_small_patch14_reg4_dinov2", 392, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
    ),
}


def timm_name(model: str) -> str:
    """Without the tag that names its weights."""
    known = FOUNDATION_MODELS.get(model)
    return known.architecture if known else model.partition(".")[0]
