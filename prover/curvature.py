"""From a layer's input second moment to the integer factor L that is enrolled."""

from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from ..circuits.relation import TOLERANCE, factor_bound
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
    exact = np.tril(lower)[np.argsort(pivots), :rank]
    while True:
        factor = np.rint(exact)
        if (excess := float(np.square(factor).sum()) / bound) > 1:
            exact *= 0.9999 / np.sqrt(excess)
        elif Curvature(factor).rounding.expected_steps > _MOST_EXPECTED_STEPS:
            exact *= 0.8
        else:
            return factor.astype(np.int32)
