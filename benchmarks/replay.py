"""Shows that a baseline does fedretina's arithmetic, without waiting for all its rounds.

A stock strategy draws its sites at random. So fedretina's own training and averaging are run on
the sites that it drew, with the same batches, and the two heads must then be the same.
"""

from collections.abc import Sequence

import numpy as np

from benchmarks.baselines import PeerRun
from benchmarks.results import Figure
from fedretina.core.records import total
from fedretina.learning.averaging import Update
from fedretina.learning.examples import Examples
from fedretina.learning.head import Head, Scaling
from fedretina.learning.local import HeadLearner, LocalPlan, Memory, train_locally
from fedretina.settings.run import Settings

# Above float32's rounding, and below the effect of leaving out FedProx's term.
_TOLERANCE = 1e-4


def replay(drawn: Sequence[Sequence[int]], sites: Sequence[Examples], settings: Settings) -> Head:
    classes, width = len(settings.classes), sites[0].rows.width
    plan = LocalPlan(
        epochs=settings.local_epochs,
        batch_size=settings.batch_size,
        lr=settings.lr,
        weight_decay=settings.weight_decay,
        class_weights=np.ones(classes),
        mu=settings.mu,
    )
    shared, scaling = Head.zeros(classes, width).tensors(), Scaling.identity(width)
    for number, chosen in enumerate(drawn, start=1):
        results = []
        for site in chosen:
            learner = HeadLearner(shared, scaling, sites[site])
            rng = np.random.default_rng([number, site])
            results.append(train_locally(learner, plan, Memory(), rng)[0])
        shared = total(Update.of(r, r.images) for r in results).mean(shared)
    return Head.of(shared)


def same_head(
    baseline: str, run: PeerRun, sites: Sequence[Examples], test: Examples, settings: Settings
) -> Figure:
    ours = replay(run.drawn, sites, settings)
    wanted, got = (np.c_[head.weight, head.bias] for head in (ours, run.head))
    difference = float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
    return Figure(
        what=f"{baseline}: its head against fedretina's after the same {len(run.drawn)} rounds",
        value=f"relative difference {difference:.1e}; test accuracy "
        f"{accuracy(run.head, test):.1%} and {accuracy(ours, test):.1%}",
        target=f"under {_TOLERANCE:.0e}",
        met=difference < _TOLERANCE,
    )


def accuracy(head: Head, test: Examples) -> float:
    return float(np.mean(head.logits(test.rows).argmax(axis=1) == test.labels))
