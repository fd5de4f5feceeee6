"""Named sets of settings."""

from collections.abc import Mapping

from fedretina.settings.foundation_models import FOUNDATION_MODELS
from fedretina.settings.pipeline import Modality

ACCURATE_MODEL = "vit_small_patch14_reg4_dinov2.lvd142m"

# What neither paper does.
_PLAIN = {
    "pooling": "mean",
    "features": "final",
    "standardize": False,
    "balance": False,
    "calibrate": False,
}
_OCT_PAPER = {
    **_PLAIN,
    "task": "oct",
    "model": "resnet18",
    "preprocess": "resize",
    "strategy": "fedprox",
    "clients": 10,
    "fraction": 0.5,
    "rounds": 100,
    "local_epochs": 2,
    "optimizer": "sgd",
    "lr": 0.01,
    "batch_size": 64,
    "mu": 0.2,
}

PRESETS: Mapping[str, Mapping[str, object]] = {
    # docs/results.md has what was tried. The rest of it depends on the task.
    "accurate": {"model": ACCURATE_MODEL},
    # The text of the OCT paper.
    "oct-paper": _OCT_PAPER,
    # What its authors' code did.
    "oct-authors": {
        **_OCT_PAPER,
        "model": "resnet18.tv_in1k",
        "scope": "last-block",
        "start": "random",
        "batchnorm": "train",
        "micro_batch": 64,
        "weight_decay": 1e-4,
    },
    # The text of the fundus paper.
    "fundus-paper": {
        **_PLAIN,
        "task": "dr",
        "model": "resnet50",
        "preprocess": "graham",
        "scope": "all",
        "strategy": "fedavg",
        "start": "random",
        "rounds": 100,
        "local_epochs": 1,
        "optimizer": "adam",
        "lr": 1e-4,
        "warmup": 20,
        "lr_drops": (30, 60, 90),
        "weight_decay": 1e-5,
        "batch_size": 128,
    },
}

ACCURATE: Mapping[Modality, Mapping[str, object]] = {
    "oct": {"preprocess": "retina", "size": (168, 448), "pooling": "layers"},
    "fundus": {"preprocess": "framed", "size": (392, 392), "pooling": "mean", "copies": 1},
}


def implied(preset: object, model: object, modality: Modality) -> Mapping[str, object]:
    """The settings that follow from the preset or the model, given the kind of image."""
    if foundation := FOUNDATION_MODELS.get(str(model)):
        preprocess = "framed" if modality == "fundus" else "resize"
        return {"preprocess": preprocess, "size": foundation.side, "pooling": "mean"}
    return ACCURATE[modality] if preset == "accurate" else {}
