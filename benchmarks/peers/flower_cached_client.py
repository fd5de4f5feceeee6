"""A ClientApp that trains a torch head on features which were computed beforehand."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from flower_reply import trained
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from peer_job import current_job
from torch import Tensor

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    site = int(context.node_config["partition-id"])
    features, labels = site_tensors(site)

    def batches(order: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        # A DataLoader would fetch the rows one by one.
        for batch in torch.from_numpy(order).split(current_job().batch_size):
            yield features[batch], labels[batch]

    return trained(message, batches, len(labels), site)


@cache
def site_tensors(site: int) -> tuple[Tensor, Tensor]:
    job = current_job()
    with np.load(Path(job.data, f"{job.sites[site]}.npz")) as saved:
        return torch.from_numpy(saved["features"]), torch.from_numpy(saved["labels"])
