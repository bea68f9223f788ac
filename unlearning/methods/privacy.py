"""Gaussian noise, and the (epsilon, delta) that it buys."""

import logging
import math
import os
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import ndtri

from ...circuits.errors import InputError
from .loop import Guarantee

_ORDERS = 1 + np.geomspace(1e-3, 1e5, 400)


def noise(shape: Sequence[int], *, seeded: bool) -> torch.Tensor:
    """Standard normal values from the operating system or, if `seeded`, from torch's generator."""
    if seeded:
        return torch.randn(tuple(shape), dtype=torch.float64)
    words = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64) >> np.uint64(12)
    return torch.from_numpy(ndtri((words + 0.5) / 2**52)).reshape(tuple(shape))


def epsilon_of(rho: float, delta: float) -> float:
    """For a Renyi divergence of at most `a rho` at each order a, by Opacus's accountant."""
    # Opacus is slow to import, and sets up the root logger unless that has a handler.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        from opacus.accountants.analysis.rdp import get_privacy_spent
    finally:
        logging.root.removeHandler(placeholder)

    with warnings.catch_warnings(action="ignore"):  # a best order at the grid's end is still valid
        found = get_privacy_spent(orders=list(_ORDERS), rdp=list(_ORDERS * rho), delta=delta)
    return max(float(found[0]), 0.0)


def rho_for(epsilon: float, delta: float) -> float:
    """Just below the largest rho that meets this bound."""
    if not (0.01 <= epsilon <= 100 and 0 < delta < 0.1):
        raise InputError("epsilon must be from 0.01 to 100, and delta between 0 and 0.1")
    exponent = brentq(lambda x: epsilon_of(math.exp(x), delta) - epsilon, -60, 10, xtol=1e-6)
    return 0.9999 * math.exp(exponent)  # pyright: ignore[reportArgumentType]


def contracted_rho(distance: float, contraction: float, steps: int, sigma: float) -> float:
    """For two runs of noisy contracting steps that, without noise, would end `distance` apart."""
    return distance**2 * (1 - contraction**2) / (2 * sigma**2 * (1 - contraction ** (2 * steps)))


def certified(rho: float, delta: float, *, seeded: bool, reference: str) -> Guarantee:
    """The bound, unless its noise can be predicted."""
    if seeded:
        return Guarantee("none", "No bound holds, because the noise came from a known seed.")
    epsilon = epsilon_of(rho, delta)
    text = (
        f"The result is ({epsilon:.3g}, {delta:.3g})-indistinguishable from {reference}. That is "
        "for this model alone, not beside earlier ones, and it rests on the operator's word."
    )
    return Guarantee("certified", text, epsilon, delta)
