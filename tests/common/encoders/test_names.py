import pytest
import timm
import torch

from fedretina.core.errors import InputError
from fedretina.encoders.network import bare_model
from fedretina.encoders.published import architecture_name, published_config

IMAGENET, HALF = (0.485, 0.456, 0.406), (0.5, 0.5, 0.5)
SWIN = "swin_{}_patch4_window7_224".format
# The fundus paper's Table 1: parameters with two classes and with one logit, and the tag.
NINE = [
    ("resnet50", 23_512_130, 23_510_081, "a1_in1k"),
    ("resnet101", 42_504_258, 42_502_209, "a1_in1k"),
    ("resnet152", 58_147_906, 58_145_857, "a1_in1k"),
    (SWIN("tiny"), 27_520_892, 27_520_123, "ms_in1k"),
    (SWIN("small"), 48_838_796, 48_838_027, "ms_in1k"),
    (SWIN("base"), 86_745_274, 86_744_249, "ms_in22k_ft_in1k"),
    (SWIN("large"), 194_998_550, 194_997_013, "ms_in22k_ft_in1k"),
    ("mixer_b16_224", 59_113_010, 59_112_241, "goog_in21k"),
    ("mixer_l16_224", 207_173_218, 207_172_193, "goog_in21k"),
]


@pytest.mark.parametrize(("name", "two_classes", "one_logit", "tag"), NINE)
def test_the_papers_nine_models(name, two_classes, one_logit, tag):
    with torch.device("meta"):
        body = bare_model(name)
        width = body(torch.zeros(1, 3, 224, 224)).shape[1]
    backbone = sum(weight.numel() for weight in body.parameters())
    assert (backbone + 2 * (width + 1), backbone + width + 1) == (two_classes, one_logit)
    config = published_config(name)
    assert config.hf_hub_id == f"timm/{name}.{tag}"
    assert config.mean == (HALF if name.startswith("mixer") else IMAGENET)


def test_a_tag_chooses_the_weights_and_their_normalisation():
    config = published_config("mixer_b16_224.miil_in21k")
    assert (config.hf_hub_id, config.mean) == ("timm/mixer_b16_224.miil_in21k", (0, 0, 0))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("microsoft/resnet-152", "resnet152"),
        ("microsoft/swin-large-patch4-window7-224-in22k", SWIN("large")),
        ("microsoft/swin-base-patch4-window12-384", "swin_base_patch4_window12_384"),
        ("convnext_tiny.fb_in1k", "convnext_tiny"),
    ],
)
def test_each_name_has_a_timm_architecture(model, name):
    assert architecture_name(model) == name
    assert timm.is_model(name)


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        ("microsoft/resnet-51", "microsoft/resnet-50"),
        ("google/vit-base-patch16-224", "timm name"),
        ("", "timm name"),
        ("resnet18.a9", "a1_in1k, a2_in1k"),
    ],
)
def test_an_unknown_name_gets_examples(model, remedy):
    with pytest.raises(InputError, match=remedy):
        published_config(model)
