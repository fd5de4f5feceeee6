"""An imported model against the user's own timm model and torchvision transforms."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torchvision import transforms

from fedretina.imaging.fundus import frame_fundus
from fedretina.imaging.graham import graham
from fedretina.imaging.shifts.registry import shifted
from fedretina.synthetic.fundus_folder import write_fundus_folder
from fedretina.synthetic.oct_folder import write_oct_folder
from random_models import random_classifier

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    root = tmp_path_factory.mktemp("scans")
    patients = dict.fromkeys(["CNV", "DME", "DRUSEN", "NORMAL"], 1)
    write_oct_folder(root, patients, seed=0, scans_per_patient=1)
    return root


@pytest.fixture(scope="module")
def photographs(tmp_path_factory):
    root = tmp_path_factory.mktemp("photographs")
    write_fundus_folder(root, 4, seed=0, referable_share=0.5)
    return root


@pytest.fixture
def imported(cli, tmp_path):
    def run(state, *options):
        torch.save(state, tmp_path / "mine.pth")
        return cli("import", tmp_path / "mine.pth", "--out", tmp_path / "run", *options)

    return run


@pytest.fixture
def predicted(cli, tmp_path):
    def run(images):
        assert cli("predict", tmp_path / "run", images, "--out", tmp_path / "p.csv")[0] == 0
        return pd.read_csv(tmp_path / "p.csv")

    return run


def own_logits(model, images, size, mean, std):
    steps = [transforms.Resize(size), transforms.ToTensor(), transforms.Normalize(mean, std)]
    with torch.inference_mode():
        return model(torch.stack([transforms.Compose(steps)(i.convert("RGB")) for i in images]))


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "convnext_atto",
        pytest.param("swin_tiny_patch4_window7_224", marks=pytest.mark.slow),
        "mixer_s32_224",
        "test_efficientnet",
        "mobilenetv3_small_050",
        "vit_tiny_patch16_224",
    ],
)
def test_probabilities_are_the_users_own(imported, predicted, scans, name):
    model = random_classifier(name, 4)
    order = ["NORMAL", "DRUSEN", "CNV", "DME"]
    assert imported(model.state_dict(), "--model", name, "--classes", ",".join(order))[0] == 0
    table, config = predicted(scans), model.pretrained_cfg
    images = map(Image.open, table.path)
    logits = own_logits(model, images, config["input_size"][1:], config["mean"], config["std"])
    np.testing.assert_allclose(table[[f"p_{c}" for c in order]], logits.softmax(1), atol=1e-5)


def test_the_users_size_normalisation_and_classes(imported, predicted, scans):
    model = random_classifier("test_resnet", 3)
    options = ["--size", "96x160", "--mean", "0.2", "--std", "0.3,0.4,0.5", "--classes", "z,y,x"]
    assert imported(model.state_dict(), "--model", "test_resnet", *options)[0] == 0
    table = predicted(scans)
    logits = own_logits(model, map(Image.open, table.path), (96, 160), 0.2, (0.3, 0.4, 0.5))
    np.testing.assert_allclose(table[["p_z", "p_y", "p_x"]], logits.softmax(1), atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "classes", "referable"),
    [
        (1, "non-referable,referable", lambda logits: logits[:, 0].sigmoid()),
        (1, "referable,non-referable", lambda logits: 1 - logits[:, 0].sigmoid()),
        (2, "Referable,Non-referable", lambda logits: logits.softmax(1)[:, 0]),
    ],
)
def test_a_fundus_model(imported, predicted, photographs, outputs, classes, referable):
    model = random_classifier("resnet18", outputs)
    framed = [frame_fundus(np.asarray(Image.open(p)), 224) for p in sorted(photographs.glob("*g"))]
    images = [Image.fromarray(graham(shifted(each, "clean", 0, None), 224)) for each in framed]
    expected = referable(own_logits(model, images, (224, 224), *IMAGENET)).numpy()
    threshold = np.median(expected)
    options = ["--task", "dr", "--preprocess", "graham", "--threshold", threshold]
    assert (
        imported(model.state_dict(), "--model", "resnet18", "--classes", classes, *options)[0] == 0
    )
    table = predicted(photographs)
    np.testing.assert_allclose(table.p_referable, expected, atol=1e-5)
    assert list(table.prediction == "referable") == list(expected >= threshold)


def test_an_imported_model_is_evaluated_and_replaced_only_when_asked(cli, scans, tmp_path):
    safetensors.torch.save_file(random_classifier("test_resnet", 4).state_dict(), tmp_path / "w")
    command = ["import", tmp_path / "w", "--model", "test_resnet", "--out", tmp_path / "run"]
    assert [cli(*command)[0], cli(*command)[0], cli(*command, "--overwrite")[0]] == [0, 2, 0]
    assert cli("evaluate", tmp_path / "run", scans, "--out", tmp_path / "scored")[0] == 0
    assert json.loads((tmp_path / "scored" / "metrics.json").read_text())["test"]["n"] == 4
    weights = (tmp_path / "w").rename(tmp_path / "run" / "w")
    assert cli("import", weights, *command[2:], "--overwrite")[0] == 0
    assert weights.exists()
    own = tmp_path / "run" / "model.safetensors"
    assert "This command reads" in cli("import", own, *command[2:], "--overwrite")[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--model is required"),
        ("--model resnet18", "does not hold weights for resnet18"),
        ("--model test_resnet --task dr", "has 4 output(s), but there are 2 classes"),
        ("--model test_resnet --threshold 0.4", "--threshold needs two classes"),
        ("--model test_resnet --task dr --threshold 40", "--threshold cannot be '40'"),
        ("--model test_resnet --mean 124,116,104", "pixels from 0 to 1"),
        ("--model test_resnet --std 0", "--std cannot be"),
        ("--model test_resnet --size 3x224x224", "HEIGHTxWIDTH"),
        ("--model test_resnet --size 99999", "--size cannot be"),
        ("--model test_resnet --task dr --size 96x160", "must be a square"),
        ("--model test_resnet --preprocess graham", "add --task dr"),
    ],
)
def test_wrong_options_are_named(imported, tmp_path, options, message):
    status, _, errors = imported(
        timm.create_model("test_resnet", num_classes=4).state_dict(), *options.split()
    )
    assert (status, message in errors) == (2, True), errors
    assert [path.name for path in tmp_path.iterdir()] == ["mine.pth"]


def with_own_head():
    model = timm.create_model("test_resnet")
    model.fc = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(model.num_features, 4))
    return model


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: timm.create_model("test_resnet", num_classes=0), "test_resnet", "not one linear"),
        (with_own_head, "test_resnet", "not one linear"),
        (lambda: timm.create_model("test_vit", num_classes=4), "test_vit", "224 × 224 only"),
        (
            lambda: timm.create_model("test_vit", num_classes=4),
            "test_vit --size 224",
            "trained at another size",
        ),
        (
            lambda: timm.create_model("deit_tiny_distilled_patch16_224", num_classes=4),
            "deit_tiny_distilled_patch16_224",
            "one linear layer",
        ),
    ],
)
def test_a_model_that_would_change_is_refused(imported, make, options, message):
    status, _, errors = imported(make().state_dict(), "--model", *options.split())
    assert (status, message in errors) == (2, True), errors


def test_a_transformers_classifier(cli, predicted, scans, tmp_path):
    import transformers

    shape = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
    config = transformers.ResNetConfig(**shape, num_labels=4)
    model = transformers.ResNetForImageClassification(config)
    for _ in range(20):
        model(torch.randn(2, 3, 64, 64))
    model.eval().save_pretrained(tmp_path / "mine")
    options = ["--model", "microsoft/resnet-18", "--out", tmp_path / "run"]
    assert cli("import", tmp_path / "mine", *options)[0] == 0
    table = predicted(scans)
    logits = own_logits(model, map(Image.open, table.path), (224, 224), *IMAGENET).logits
    np.testing.assert_allclose(table.filter(like="p_"), logits.softmax(1), atol=1e-5)


def test_a_fundus_model_that_only_resizes_sees_the_whole_file(imported, predicted, photographs):
    model = random_classifier("resnet18", 1)
    assert imported(model.state_dict(), "--model", "resnet18", "--task", "dr")[0] == 0
    table = predicted(photographs)
    logits = own_logits(model, map(Image.open, table.path), (224, 224), *IMAGENET)
    np.testing.assert_allclose(table.p_referable, logits[:, 0].sigmoid(), atol=1e-5)
