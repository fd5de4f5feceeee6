"""The round loop of every strategy that trains by local steps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from fedretina.errors import RunError
from fedretina.learning.head import Head
from fedretina.learning.scaling import Scaling
from fedretina.learning.sgd import LocalPlan, LocalResult
from fedretina.metrics.figures import Json, point_figures
from fedretina.metrics.summary import Tally
from fedretina.protocol.messages import Describe, Step
from fedretina.records import Array, Tensors
from fedretina.seeding import generator
from fedretina_server.federation import total
from fedretina_server.training import Fitted, Training


class RoundStrategy(ABC):
    """Sampled sites train from the shared model, and `aggregate` combines what they return."""

    def plan(self, training: Training) -> LocalPlan:
        settings = training.settings
        return LocalPlan(
            epochs=settings.local_epochs,
            batch_size=settings.batch_size,
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            class_weights=training.class_weights,
        )

    @abstractmethod
    def aggregate(self, shared: Tensors, results: Mapping[str, LocalResult]) -> Tensors: ...

    def fit(self, training: Training) -> Fitted:
        """Keeps the round with the lowest validation loss; without validation images, the last."""
        settings, sites = training.settings, training.sites
        scaling = _scaling(training)
        shared = Head.zeros(len(settings.classes), training.width).tensors()
        able = [name for name, census in training.census.items() if census.train.any()]
        best: Fitted | None = None
        lowest = math.inf
        sites.cost()
        # Each exchange also validates the round before it, so the last one only validates.
        for number in range(1, settings.rounds + 2):
            training.progress("Training", number - 1, settings.rounds)
            last = number > settings.rounds
            drawn = [] if last else sample_sites(able, settings.fraction, settings.seed, number)
            validate = Step(round=number, parameters=shared, scaling=scaling)
            train = validate.replace(plan=self.plan(training))
            replies = sites.ask({n: train if n in drawn else validate for n in sites.names})

            if number > 1:
                validation = total(reply.validation for reply in replies.values())
                training.rounds[-1]["validation"] = point_figures(validation, settings.classes)
                if (loss := _loss(validation, training.class_weights)) <= lowest:
                    best, lowest = Fitted(shared, scaling, validation, {"round": number - 1}), loss
            if not last:
                results = {n: reply.trained for n, reply in replies.items() if reply.trained}
                _check_finite(results, number)
                shared = self.aggregate(shared, results)
                training.rounds.append(_record(number, results) | sites.cost())
        assert best is not None
        return best


def sample_sites(names: Sequence[str], fraction: float, seed: int, number: int) -> list[str]:
    """Uniformly and without replacement. The draw depends on names, never on node ids."""
    count = max(1, math.floor(fraction * len(names) + 0.5))
    drawn = generator("sampling", seed, number).choice(len(names), count, replace=False)
    ordered = sorted(names)
    return [ordered[index] for index in sorted(drawn)]


def _scaling(training: Training) -> Scaling:
    if not training.settings.standardize:
        return Scaling.identity(training.width)
    replies = training.sites.ask_all(Describe())
    return Scaling.standardizing(total(reply.features for reply in replies.values()))


def _loss(validation: Tally, class_weights: Array) -> float:
    return float(validation.class_losses[0] @ class_weights)


def _check_finite(results: Mapping[str, LocalResult], number: int) -> None:
    for name, result in results.items():
        values = [np.asarray(result.mean_loss), *result.parameters.values()]
        if not all(np.isfinite(value).all() for value in values):
            raise RunError(f"Training diverged at site {name!r} in round {number}. Lower --lr.")


def _record(number: int, results: Mapping[str, LocalResult]) -> Json:
    losses = {name: result.mean_loss for name, result in results.items()}
    sizes = [result.images for result in results.values()]
    return {
        "round": number,
        "sites": list(results),
        "train_loss": float(np.average(list(losses.values()), weights=sizes)),
        "site_losses": losses,
    }
