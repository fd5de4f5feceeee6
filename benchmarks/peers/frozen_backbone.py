"""The OCT paper's transform and a frozen ResNet18, as torchvision and timm give them."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import timm
import torch
from peer_job import current_job
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

TRANSFORM = transforms.Compose(
    [
        transforms.Resize((224, 224)),
        transforms.Lambda(lambda image: image.convert("RGB")),
        transforms.ToTensor(),
        transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    ]
)


class Scans(Dataset[tuple[Tensor, int]]):
    def __init__(self, images: Sequence[tuple[str, int]]) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        path, label = self.images[index]
        return TRANSFORM(Image.open(path)), label


@cache
def backbone() -> nn.Module:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    return model.eval().requires_grad_(False)


def feature_batches(scans: Scans, order: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    # No loader processes: the sites of a round already keep every core busy.
    for images, labels in DataLoader(scans, current_job().batch_size, sampler=order.tolist()):
        with torch.no_grad():
            features = backbone()(images)
        yield features, labels
