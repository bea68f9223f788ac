"""The relation that a certificate proves, over the integers.

A tensor is G groups of m x n weights. Group g has the curvature C_g = L_g L_g^T + LAMBDA I.
The constants belong to the format, so that nobody can choose loose ones.
"""

import numpy as np

LAMBDA = 2**14
CURVATURE_RATIO = 100  # the mean eigenvalue of L L^T is at most this many times LAMBDA
TOLERANCE = 128  # steps, root mean square, between the release and the exact solution
ENROLLED_BITS = 22  # the largest enrolled weight is at most 2^22 steps
UPDATED_BITS = 28  # updated weights are at most 2^28 steps, root mean square


def enrolled_bound(weights: int) -> int:
    """The most that |W|^2 may be at enrollment."""
    return weights << (2 * ENROLLED_BITS)


def factor_bound(groups: int, inputs: int) -> int:
    """The most that |L|^2 may be."""
    return CURVATURE_RATIO * groups * inputs * LAMBDA


def updated_bound(weights: int) -> int:
    """The most that |U|^2 may be."""
    return weights << (2 * UPDATED_BITS)


def residual_bound(weights: int) -> int:
    """tau^2: the most that |(1 - M) * D|^2 may be."""
    return weights * (TOLERANCE * LAMBDA) ** 2


def curved(delta: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """D = Delta C, for each group."""
    return delta @ factor @ factor.transpose(0, 2, 1) + LAMBDA * delta


def holds(before: np.ndarray, after: np.ndarray, factor: np.ndarray, mask: np.ndarray) -> bool:
    """The plain definition, in Python integers, for one tensor. Every backend must agree with it.

    `before`, `after` and the boolean `mask` are G x m x n, and `factor` is G x n x r.
    """
    w, u, factor = (np.asarray(array, dtype=object) for array in (before, after, factor))
    d = curved(u - w, factor)
    return bool(
        not u[mask].any()
        and (u * u).sum() <= updated_bound(u.size)
        and (d * d)[~mask].sum() <= residual_bound(u.size)
    )
