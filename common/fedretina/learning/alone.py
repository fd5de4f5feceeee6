"""The head that a site would get from its own images alone."""

import numpy as np

from fedretina.learning.examples import Examples, class_weights
from fedretina.learning.head import Head
from fedretina.learning.logistic import WHITENED_ROUNDS, Regression, head_at
from fedretina.learning.moments import moments_of
from fedretina.learning.probing import probe
from fedretina.learning.temperature import calibrated
from fedretina.metrics.ranking import youden_threshold
from fedretina.metrics.summary import tally
from fedretina.settings.recipe import Recipe


def fit_alone(train: Examples, val: Examples, recipe: Recipe) -> tuple[Head, float | None]:
    """What `exact` gives for this one site: a head on raw features, and its threshold."""
    counts = np.bincount(train.labels, minlength=len(recipe.classes))
    weights = class_weights(counts, balance=recipe.balance)
    regression = Regression(moments_of(train, weights), weights, recipe.l2, recipe.standardize)
    candidates = regression.start()
    for _ in range(WHITENED_ROUNDS):
        probed = probe(regression.trials(candidates), train, val, weights)
        candidates = regression.advance(candidates, probed)
    chosen, best = candidates.choice()
    temperature, _ = candidates.grids[chosen].best()
    head = calibrated(regression.scaling.fold(head_at(best.point)), temperature, weights)
    if len(recipe.classes) > 2:
        return head, None
    return head, youden_threshold(tally(head.logits(val.rows), val.labels).by_class[1])
