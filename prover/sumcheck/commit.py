"""Making Pedersen commitments."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from py_arkworks_bls12381 import G1Point

from ...circuits.sumcheck.field import P, random_scalar
from ...circuits.sumcheck.group import generators
from ...circuits.sumcheck.pedersen import commit_scalar
from ..kernels import curve


@dataclass(frozen=True)
class Hidden:
    """A hidden scalar's opening. Sums and public multiples of commitments open to the same."""

    value: int
    blind: int = 0

    def __add__(self, other: "Hidden") -> "Hidden":
        return Hidden((self.value + other.value) % P, (self.blind + other.blind) % P)

    def __sub__(self, other: "Hidden") -> "Hidden":
        return self + other * -1

    def __mul__(self, factor: int) -> "Hidden":
        return Hidden(self.value * factor % P, self.blind * factor % P)

    def point(self) -> G1Point:
        """value V + blind H."""
        return commit_scalar(self.value, self.blind)


def commit_rows(rows: np.ndarray, width: int) -> tuple[list[G1Point], list[int]]:
    """A commitment to each row of integers, and its fresh blind."""
    blinds = [random_scalar() for _ in rows]
    pairs = zip(curve.multiply(_basis(width), rows), blinds, strict=True)
    return [point + commit_scalar(0, blind) for point, blind in pairs], blinds


@cache
def _basis(width: int) -> curve.Points:
    return curve.affine(generators(width).columns)
