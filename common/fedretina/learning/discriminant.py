"""Linear discriminant analysis from summed moments: the `oneshot` head."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fedretina.learning.head import Head
from fedretina.learning.moments import Scatter
from fedretina.learning.scaling import Scaling
from fedretina.records import Array

_ABSENT_CLASS_BIAS = -1e4


def discriminants(
    scatter: Scatter, scaling: Scaling, class_weights: Array, shrinkages: Sequence[float]
) -> list[Head]:
    """A head on scaled features for each shrinkage of the covariance toward the identity."""
    shares, means, second = scatter.scaled(scaling, class_weights)
    within = second - (means.T * shares) @ means
    # With one image a class nothing varies, and the matrix must still have an inverse.
    variance = max(np.trace(within) / len(within), 1e-9)
    present = shares > 0
    heads = []
    for shrinkage in shrinkages:
        covariance = (1 - shrinkage) * within + shrinkage * variance * np.eye(len(within))
        weight = cho_solve(cho_factor(covariance), means.T).T * present[:, None]
        bias = np.full(len(shares), _ABSENT_CLASS_BIAS)
        bias[present] = np.log(shares[present]) - (weight * means).sum(axis=1)[present] / 2
        heads.append(Head(weight=weight, bias=bias))
    return heads
