"""Making Pedersen commitments."""

from dataclasses import dataclass
from functools import cache
from itertools import accumulate, repeat

import numpy as np
from py_arkworks_bls12381 import G1Point

from ...circuits.sumcheck.field import SCALAR_BYTES, P, random_scalar
from ...circuits.sumcheck.group import WIDTHS, generators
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
        values, blinds = _multiples()
        return _times(values, self.value) + _times(blinds, self.blind)


def commit_rows(rows: np.ndarray, width: int) -> tuple[list[G1Point], list[int]]:
    """A commitment to each row of integers, and its fresh blind."""
    blinds = [random_scalar() for _ in rows]
    pairs = zip(curve.multiply(_basis(width), rows), blinds, strict=True)
    return [point + _times(_multiples()[1], blind) for point, blind in pairs], blinds


@cache
def _basis(width: int) -> curve.Points:
    return curve.affine(generators(width).columns)


@cache
def _multiples() -> list[list[list[G1Point]]]:
    """For V and for H, every multiple by a byte in every place of a scalar."""
    tables = []
    for base in (generators(WIDTHS[0]).value, generators(WIDTHS[0]).blind):
        places = []
        for _ in range(SCALAR_BYTES):
            *multiples, base = accumulate(repeat(base, 256), initial=G1Point.identity())
            places.append(multiples)
        tables.append(places)
    return tables


def _times(places: list[list[G1Point]], scalar: int) -> G1Point:
    digits = (scalar % P).to_bytes(SCALAR_BYTES, "little")
    return sum((place[d] for place, d in zip(places, digits, strict=True)), G1Point.identity())
