"""The first guess at the inverse Hessian of `exact`, from the features' second moments."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack

from fedretina.records import Array

# Takes rows with a value for each feature, and then one for the bias.
Whiten = Callable[[Array], Array]

# A typical p·(1 − p) near the optimum, which turns second moments into a Hessian.
_CURVATURE = 0.1
# A direction with less than this share of the largest second moment holds only rounding.
_SMALLEST_SHARE = 1e-10


def whiteners(second: Array, mean: Array, penalties: Sequence[float]) -> list[Whiten]:
    """One for each penalty. They keep to the directions in which the images vary.

    The optimum lies in those. In any other the steps would overshoot, and so grow the sums'
    rounding errors until the head depended on the order of the sites.
    """
    covariance = second - np.outer(mean, mean)
    basis = _span(covariance, _SMALLEST_SHARE * second.diagonal().max())
    if basis is not None:
        covariance = basis.T @ covariance @ basis
    return [_whitener(covariance, basis, mean, l2) for l2 in penalties]


def _span(covariance: Array, tolerance: float) -> Array | None:
    """Orthonormal columns for the directions of more variance than that; None if all have it."""
    factor, order, rank, _ = lapack.dpstrf(covariance.T, tolerance, lower=True)
    if rank == len(covariance):
        return None
    return np.linalg.qr(np.tril(factor[:, :rank])[np.argsort(order)]).Q


def _whitener(covariance: Array, basis: Array | None, mean: Array, l2: float) -> Whiten:
    # The transpose is the same matrix, in the order that LAPACK takes without another copy.
    hessian = (_CURVATURE * covariance).T
    hessian[np.diag_indices_from(hessian)] += l2
    factor = cho_factor(hessian, lower=True, overwrite_a=True, check_finite=False)

    def solve(rows: Array) -> Array:
        return np.asarray(cho_solve(factor, rows.T, check_finite=False)).T

    def whiten(rows: Array) -> Array:
        # About the images' mean, the weights and the bias do not affect each other.
        bias = rows[:, -1]
        centred = rows[:, :-1] - np.outer(bias, mean)
        weight = solve(centred) if basis is None else solve(centred @ basis) @ basis.T
        return np.column_stack([weight, bias / _CURVATURE - weight @ mean])

    return whiten
