"""What --model may be, and which timm architecture and published weights each name means."""

import re

import timm
from timm.models import PretrainedCfg

from fedretina.errors import InputError

# Fixed here, so that sites with different versions of timm start from the same weights. For the
# fundus paper's nine, each is the tag nearest to what its authors loaded.
DEFAULT_TAGS = {
    "resnet18": "a1_in1k",
    "resnet50": "a1_in1k",
    "resnet101": "a1_in1k",
    "resnet152": "a1_in1k",
    "swin_tiny_patch4_window7_224": "ms_in1k",
    "swin_small_patch4_window7_224": "ms_in1k",
    "swin_base_patch4_window7_224": "ms_in22k_ft_in1k",
    "swin_large_patch4_window7_224": "ms_in22k_ft_in1k",
    "mixer_b16_224": "goog_in21k",
    "mixer_l16_224": "goog_in21k",
}

_MICROSOFT = re.compile(
    r"microsoft/(?:resnet-(?P<depth>\d+)|(?P<swin>swin-[a-z]+-patch4-window\d+-\d+)(?:-in22k)?)"
)


def is_transformers_name(model: str) -> bool:
    return _MICROSOFT.fullmatch(model) is not None


def architecture_name(model: str) -> str:
    if found := _MICROSOFT.fullmatch(model):
        return found["swin"].replace("-", "_") if found["swin"] else f"resnet{found['depth']}"
    return model.partition(".")[0]


def published_config(model: str) -> PretrainedCfg:
    """timm's description of the weights; for a Transformers name, of its timm equivalent."""
    name = architecture_name(model)
    tag = model.partition(".")[2] or DEFAULT_TAGS.get(name)
    if not timm.is_model(name):
        raise InputError(
            f"--model cannot be {model!r}: give a timm name such as resnet18, or one such as "
            "microsoft/resnet-50 or microsoft/swin-tiny-patch4-window7-224."
        )
    try:
        return timm.get_pretrained_cfg(f"{name}.{tag}" if tag else name) or PretrainedCfg()
    except RuntimeError:
        tags = [each.partition(".")[2] for each in timm.list_pretrained(f"{name}.*")]
        raise InputError(
            f"--model cannot be {model!r}: timm's tags for {name} are {', '.join(tags) or 'none'}."
        ) from None
