"""The round loop of every strategy that trains by local steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from fedretina.learning.head import Head
from fedretina.learning.local import LocalPlan, LocalResult
from fedretina.learning.scaling import Scaling
from fedretina.metrics.figures import Json, point_figures
from fedretina.protocol.messages import Step, Stepped
from fedretina.records import Record, Tensors
from fedretina.seeding import generator
from fedretina_server.federation import total
from fedretina_server.starting import starting_point
from fedretina_server.training import Fitted, Training

USUAL_ROUNDS = {"head": 30, "last-block": 10, "all": 10}


class _Best(Record):
    round: int
    parameters: Tensors
    site_losses: dict[str, float]


class _Standing(Record):
    done: int = 0
    shared: Tensors
    best: _Best | None = None
    # For each site, the last round in which its training was used.
    remembered: dict[str, int] = Field(default_factory=dict)
    strategy: Tensors


class RoundStrategy(ABC):
    """Sampled sites train from the shared model, and `aggregate` combines what they return."""

    # What a strategy carries between rounds. It is saved with each checkpoint.
    state: Tensors

    def begin(self, training: Training, shared: Tensors) -> None:
        self.state = {}

    def plan(self, training: Training) -> LocalPlan:
        settings = training.settings
        return LocalPlan(
            epochs=settings.local_epochs,
            batch_size=settings.batch_size,
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            class_weights=training.class_weights,
            optimizer=settings.optimizer,
            epochs_before=len(training.rounds) * settings.local_epochs,
            warmup=settings.warmup,
            lr_drops=settings.lr_drops,
        )

    @abstractmethod
    def aggregate(self, shared: Tensors, results: Mapping[str, LocalResult]) -> Tensors: ...

    def fit(self, training: Training) -> Fitted:
        """Keeps the round with the lowest validation loss; without validation images, the last."""
        rounds = training.planned_rounds(USUAL_ROUNDS[training.settings.scope])
        start, scaling = starting_point(training)
        self.begin(training, start)
        standing = training.checkpoints.recall("rounds", _Standing)
        standing = standing or _Standing(shared=start, strategy=self.state)
        self.state = standing.strategy
        training.sites.cost()
        training.progress("Training", standing.done, rounds)
        while standing.done < rounds:
            standing = self._round(training, standing, scaling)
            training.checkpoint(rounds=standing)
            training.progress("Training", standing.done, rounds)
        # Each exchange validates the round before it, so the last round needs one more.
        validate = Step(round=rounds + 1, parameters=standing.shared, scaling=scaling)
        best = _validated(training, standing, training.sites.ask_all(validate))
        assert best is not None
        head = scaling.fold(Head.of(best.parameters))
        return Fitted(parameters=best.parameters | head.tensors(), chosen={"round": best.round})

    def _round(self, training: Training, standing: _Standing, scaling: Scaling) -> _Standing:
        settings, number, plan = training.settings, standing.done + 1, self.plan(training)
        able = [name for name, census in training.census.items() if census.train.any()]
        validate = Step(round=number, parameters=standing.shared, scaling=scaling)
        train = validate.replace(plan=plan)
        # A site with nothing to validate is still asked where a quorum must count it.
        asked = [
            name for name, census in training.census.items() if census.val.any() or settings.quorum
        ]
        requests = dict.fromkeys(asked, validate)
        for name in sample_sites(able, settings.fraction, settings.seed, number):
            remembered = standing.remembered.get(name)
            requests[name] = train.replace(remembered=remembered) if remembered else train
        replies = training.sites.ask(requests)

        best = _validated(training, standing, replies)
        results = {name: reply.trained for name, reply in replies.items() if reply.trained}
        shared = self.aggregate(standing.shared, results) if results else standing.shared
        training.rounds.append(_record(number, results) | training.sites.cost())
        return _Standing(
            done=number,
            shared=shared,
            best=best,
            remembered=standing.remembered
            | dict.fromkeys(results if plan.needs_memory else (), number),
            strategy=self.state,
        )


def sample_sites(names: Sequence[str], fraction: float, seed: int, number: int) -> list[str]:
    """Uniformly and without replacement. The draw depends on names, never on node ids."""
    count = max(1, math.floor(fraction * len(names) + 0.5))
    drawn = generator("sampling", seed, number).choice(len(names), count, replace=False)
    ordered = sorted(names)
    return [ordered[index] for index in sorted(drawn)]


def _validated(
    training: Training, standing: _Standing, replies: Mapping[str, Stepped]
) -> _Best | None:
    """Records the shared model's validation, and returns the best model so far."""
    if standing.done:
        validation = total(reply.validation for reply in replies.values())
        training.rounds[-1]["validation"] = point_figures(validation, training.settings.classes)
    elif training.settings.start != "exact":
        return None
    weights, best = training.class_weights, standing.best
    losses = {n: float(reply.validation.class_losses[0] @ weights) for n, reply in replies.items()}
    # Two rounds are compared on the sites that scored both.
    if best and sum(losses[n] - best.site_losses[n] for n in losses if n in best.site_losses) > 0:
        return best
    return _Best(round=standing.done, parameters=standing.shared, site_losses=losses)


def _record(number: int, results: Mapping[str, LocalResult]) -> Json:
    losses = {name: result.mean_loss for name, result in results.items()}
    sizes = [result.images for result in results.values()]
    return {
        "round": number,
        "sites": list(results),
        "train_loss": float(np.average(list(losses.values()), weights=sizes)) if results else None,
        "site_losses": losses,
    }
