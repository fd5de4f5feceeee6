import dataclasses

import numpy as np
import pytest
from sklearn.covariance import ShrunkCovariance
from sklearn.preprocessing import StandardScaler

from fedretina.core.records import total
from fedretina.learning.familiarity import DISTANCES, Familiarity
from fedretina.learning.moments import moments_of
from made_up import examples_of

WEIGHTS = np.ones(2)


def drawn(count, seed, patients=None):
    """Forty features, which three causes move together."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(3, 40))
    features = 5 + rng.normal(size=(count, 3)) @ mixing + rng.normal(0, 0.3, (count, 40))
    examples = examples_of(features, np.arange(count) % 2)
    return dataclasses.replace(
        examples, patients=np.arange(count) if patients is None else patients
    )


def test_distances_from_sites_sums_are_close_to_those_of_the_full_covariance():
    sites, other = [drawn(300, 1), drawn(500, 2)], drawn(200, 3)
    fitted = Familiarity.fitted(total(moments_of(site, WEIGHTS) for site in sites), WEIGHTS)
    pooled = np.concatenate([site.rows.values for site in sites])
    scaler = StandardScaler().fit(pooled)
    reference = ShrunkCovariance(shrinkage=0.3).fit(scaler.transform(pooled))
    expected = reference.mahalanobis(scaler.transform(other.rows.values)) / 40
    assert fitted.directions.shape == (20, 40)
    np.testing.assert_allclose(fitted.distances(other.rows), expected, rtol=0.02)


def test_without_second_moments_the_distance_is_the_mean_squared_z_score():
    train, other = drawn(100, 1), drawn(10, 2)
    scores = StandardScaler().fit(train.rows.values).transform(other.rows.values)
    fitted = Familiarity.fitted(moments_of(train, None), WEIGHTS)
    np.testing.assert_allclose(fitted.distances(other.rows), (scores**2).mean(axis=1))


@pytest.mark.parametrize(("images", "directions"), [(7, 0), (16, 2), (100, 12)])
def test_few_images_give_few_directions(images, directions):
    fitted = Familiarity.fitted(moments_of(drawn(images, 1), WEIGHTS), WEIGHTS)
    assert len(fitted.directions) == directions
    stored = Familiarity.of(fitted.replace(limit=2.0).tensors())
    assert (stored.limit, stored.directions.shape) == (2, (directions, 40))


def test_the_limit_is_the_99th_percentile_over_patients():
    fitted, val = Familiarity.fitted(moments_of(drawn(500, 1), WEIGHTS), WEIGHTS), drawn(1000, 2)
    limit = fitted.limited(fitted.counted(val)).limit
    assert 1 <= limit / np.sort(fitted.distances(val.rows))[989] < DISTANCES[1] / DISTANCES[0]

    # One odd patient with many images counts as one.
    odd = drawn(300, 3, np.zeros(300))
    odd.rows.values[:] += 50
    assert fitted.limited(fitted.counted(val) + fitted.counted(odd)).limit < 1.1 * limit
    assert fitted.limited(fitted.counted(drawn(200, 4, np.arange(200) % 18))) is None
