"""Editable weights as whole numbers of steps, where a step is a power of two."""

import math

import numpy as np

from .errors import Check, require
from .relation import ENROLLED_BITS

# One step is a normal float32, and the largest updated weight is a finite one.
MIN_EXPONENT, MAX_EXPONENT = -126, 80
MAX_STEPS = 2**46  # above any entry that the bound on |U| allows, and far below the field's size


def exponent_for(weights: np.ndarray) -> int:
    """The step's exponent at enrollment. A tensor of zeros is scaled as one whose peak is 1/2."""
    _, bits = math.frexp(float(np.abs(weights).max()))
    return max(bits - ENROLLED_BITS, MIN_EXPONENT)


def to_steps(weights: np.ndarray, exponent: int) -> np.ndarray:
    """Round weights to the nearest step."""
    scaled = np.multiply(weights, 2.0**-exponent, dtype=np.float64)
    return np.rint(scaled, out=scaled).astype(np.int64)


def to_weights(steps: np.ndarray, exponent: int) -> np.ndarray:
    """The float32 weights that a release stores."""
    return steps.astype("<f4") * np.float32(2.0**exponent)


def open_steps(weights: np.ndarray, exponent: int) -> np.ndarray:
    """The steps whose stored form is exactly these bytes. Refuses NaN, fractions and -0.0."""
    in_range = float(np.abs(weights).max()) <= MAX_STEPS * 2.0**exponent
    require(in_range, Check.FIXED_POINT, "the release holds a weight that is NaN or out of range")
    steps = to_steps(weights, exponent)
    same = np.array_equal(to_weights(steps, exponent).view("<u4"), weights.view("<u4"))
    require(same, Check.FIXED_POINT, "the release holds a weight that is no whole number of steps")
    return steps
