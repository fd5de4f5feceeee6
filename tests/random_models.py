"""Models with random weights, for architectures whose published weights CI cannot download."""

import numpy as np
import timm
import torch

from fedretina.encoders.backbone import pretrained
from fedretina.learning.head import Head
from fedretina.learning.model import ModelCard
from fedretina.results.model_file import open_model, write_model
from fedretina.settings.pipeline import Pipeline, input_size

PLAIN = Pipeline(
    modality="oct", preprocess="resize", size=(224, 224), pooling="mean", precision="float32"
)


def random_classifier(name, outputs):
    """No layer is left at the zeros or ones that timm starts it with, which would hide it."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=outputs)
    with torch.no_grad():
        for weight in model.parameters():
            weight += (0.1 if weight.ndim == 1 else 0.02) * torch.randn_like(weight)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
        model(torch.randn(2, *model.pretrained_cfg["input_size"]))
    return model.eval()


def random_model(folder, name, *, preprocess="resize", pooling="mean", features="blocks"):
    """A stored model of three classes, in `folder`."""
    torch.save(random_classifier(name, 0).state_dict(), folder / "random.pt")
    backbone = pretrained(name, folder / "random.pt")
    architecture = backbone.spec.architecture
    fundus = preprocess.startswith("graham")
    card = ModelCard(
        run_id="random",
        task="dr" if fundus else "oct",
        classes=("a", "b", "c"),
        pipeline=Pipeline(
            modality="fundus" if fundus else "oct",
            preprocess=preprocess,
            size=input_size(preprocess, fixed=architecture.fixed_size, patch=architecture.patch),
            pooling=pooling,
            precision="float32",
        ),
        features=features,
        backbone=backbone.spec,
        threshold=None,
        synthetic=True,
    )
    rng, width = np.random.default_rng(0), architecture.width(features, pooling)
    head = Head(weight=rng.normal(0, 0.3 / np.sqrt(width), (3, width)), bias=rng.normal(size=3))
    write_model(folder, card, backbone.tensors(), head)
    return open_model(folder)
