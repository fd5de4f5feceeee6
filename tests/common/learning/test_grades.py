"""Heads that use the order of grades."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler

from fedretina.learning.logistic import fit_alone
from fedretina.learning.moments import discriminants, moments_of
from fedretina.settings.recipe import Recipe
from made_up import examples_of

STEPS = np.arange(5) - 2


def graded(size=150, width=6):
    rng = np.random.default_rng(0)
    grades = rng.choice(5, size, p=[0.35, 0.1, 0.3, 0.15, 0.1])
    features = 0.4 * np.outer(grades, rng.normal(size=width)) + rng.normal(size=(size, width))
    return 3 + features, grades


@pytest.mark.parametrize("standardize", [True, False])
def test_exact_solves_the_adjacent_categories_model(standardize):
    features, grades = graded()
    data = examples_of(features, grades)
    recipe = Recipe(task="dr-grade", l2=[0.01], balance=False, standardize=standardize)
    head, threshold = fit_alone(data, data.select([]), recipe)
    scaled = StandardScaler().fit_transform(features) if standardize else features

    def logits(point):
        return np.outer(scaled @ point[5:], STEPS) + point[:5]

    def objective(point):
        losses = -log_softmax(logits(point), axis=1)[np.arange(len(grades)), grades]
        return losses.mean() + 0.01 / 2 * (STEPS @ STEPS) * (point[5:] @ point[5:])

    expected = softmax(logits(minimize(objective, np.zeros(11), tol=1e-10).x), axis=1)
    np.testing.assert_allclose(softmax(head.logits(data.rows), axis=1), expected, atol=2e-3)
    assert threshold is None


def test_oneshots_score_is_the_regression_on_the_grade():
    features, grades = graded()
    moments = moments_of(examples_of(features, grades), np.ones(5))
    scaling = moments.scaling(standardize=True)
    (head,) = discriminants(moments.scatter, scaling, np.ones(5), [1e-9], ordered=True)
    steps = np.diff(scaling.fold(head).weight, axis=0)
    ratios = steps / LinearRegression().fit(features, grades).coef_
    assert ratios.min() > 0
    np.testing.assert_allclose(ratios, ratios.mean(), rtol=1e-6)
