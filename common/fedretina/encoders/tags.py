"""Which published weights a bare model name stands for. Reading this imports no torch."""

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


def tagged(model: str) -> str:
    return f"{model}.{DEFAULT_TAGS[model]}" if model in DEFAULT_TAGS else model
