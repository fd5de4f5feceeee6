"""The model that local steps start from."""

import numpy as np

from fedretina.learning.head import Head
from fedretina.learning.scaling import Scaling
from fedretina.learning.scope import tuned_tensors
from fedretina.protocol.messages import Describe
from fedretina.records import Record, Tensors
from fedretina.seeding import generator
from fedretina_server.federation import total
from fedretina_server.strategies.exact import starting_head
from fedretina_server.training import Training


class Start(Record):
    # The head takes scaled features.
    head: Head
    scaling: Scaling


def starting_point(training: Training) -> tuple[Tensors, Scaling]:
    tuned = tuned_tensors(training.backbone, training.settings)
    start = training.once("start", Start, lambda: _start(training))
    # A head alone stays in float64; beside a backbone it takes that backbone's type.
    kind = np.float32 if tuned else np.float64
    return tuned | {k: v.astype(kind) for k, v in start.head.tensors().items()}, start.scaling


def _start(training: Training) -> Start:
    settings, shape = training.settings, (len(training.settings.classes), training.width)
    if settings.start == "exact":
        solution = starting_head(training)
        return Start(head=solution.head, scaling=solution.scaling)
    head = Head.zeros(*shape)
    if settings.start == "random":
        # As torch draws a new linear layer.
        rng, bound = generator("head", settings.seed), training.width**-0.5
        head = Head(
            weight=rng.uniform(-bound, bound, shape), bias=rng.uniform(-bound, bound, shape[0])
        )
    if not settings.standardize:
        return Start(head=head, scaling=Scaling.identity(training.width))
    moments = total(training.sites.ask_all(Describe()).values())
    return Start(head=head, scaling=moments.scaling(standardize=True))
