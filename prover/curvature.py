"""From a second moment to the integer factor L that is enrolled."""

from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from ..circuits.relation import LAMBDA, TOLERANCE, factor_bound
from .solve import Curvature

_MOST_EXPECTED_STEPS = TOLERANCE / 3  # leaves room for what a mask adds to the rounding error


def integer_factor(moments: np.ndarray) -> np.ndarray:
    """L as G x n x r, from G x n x n second moments, with the least damping that the format allows.

    Where one input dwarfs the rest, whole steps may be too coarse to meet the tolerance. Such a
    group gets more damping now, because after enrollment nothing could mend it.
    """
    factors = [_group_factor(moment) for moment in moments]
    rank = max(factor.shape[1] for factor in factors)
    return np.stack([np.pad(f, ((0, 0), (0, rank - f.shape[1]))) for f in factors])


def _group_factor(moment: np.ndarray) -> np.ndarray:
    inputs, trace = len(moment), float(np.trace(moment))
    if trace <= 0:
        return np.zeros((inputs, 1), np.int32)
    bound = factor_bound(1, inputs)
    # Pivoted Cholesky stops where the entries that are left would round to zero.
    cholesky: Any = get_lapack_funcs("pstrf", dtype=np.float64)
    lower, pivots, rank, _ = cholesky(moment * (bound / trace), tol=0.25, lower=True)
    return _rounded(np.tril(lower)[np.argsort(pivots), :rank])


def integer_blocks(exact: np.ndarray) -> np.ndarray:
    """The same for many small factors, G x n x r, that have their scale. Few need a closer look."""
    factor, inputs = np.rint(exact), exact.shape[1]
    norms = np.einsum("gjk,gjk->g", factor, factor, dtype=np.float64)
    roughest = (norms / LAMBDA + np.sqrt(inputs)) / np.sqrt(12 * inputs)  # if rounded to nearest
    for group in np.flatnonzero(
        (norms > factor_bound(1, inputs)) | (roughest > _MOST_EXPECTED_STEPS)
    ):
        factor[group] = _rounded(exact[group].astype(np.float64))
    return factor.astype(np.int32)


def _rounded(exact: np.ndarray) -> np.ndarray:
    bound = factor_bound(1, len(exact))
    while True:
        factor = np.rint(exact)
        if (excess := float(np.square(factor).sum()) / bound) > 1:
            exact *= 0.9999 / np.sqrt(excess)
        elif Curvature(factor).rounding.expected_steps > _MOST_EXPECTED_STEPS:
            exact *= 0.8
        else:
            return factor.astype(np.int32)
