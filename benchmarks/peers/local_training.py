"""A site's share of a round in torch: SGD on a linear head, with FedProx's term."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from peer_job import WIDTH, current_job
from torch import Tensor, nn

# From the order of one epoch to its batches of features and labels.
Batches = Callable[[np.ndarray], Iterable[tuple[Tensor, Tensor]]]


def train_head(
    shared: Mapping[str, Tensor], batches: Batches, count: int, number: int, site: int
) -> tuple[dict[str, Tensor], float]:
    job = current_job()
    head = nn.Linear(WIDTH, len(job.classes))
    head.load_state_dict(shared)
    anchors = [parameter.detach().clone() for parameter in head.parameters()]
    optimizer = torch.optim.SGD(head.parameters(), lr=job.lr)
    # Seeded, so that the harness can give fedretina the same batches and compare the heads.
    rng = np.random.default_rng([number, site])
    total_loss = 0.0
    for _ in range(job.local_epochs):
        for features, labels in batches(rng.permutation(count)):
            loss = nn.functional.cross_entropy(head(features), labels)
            pairs = zip(head.parameters(), anchors, strict=True)
            drift = sum((local - anchor).square().sum() for local, anchor in pairs)
            optimizer.zero_grad()
            (loss + job.mu / 2 * drift).backward()
            optimizer.step()
            total_loss += loss.item() * len(labels)
    job.note_trained(number, site)
    return head.state_dict(), total_loss / (job.local_epochs * count)
