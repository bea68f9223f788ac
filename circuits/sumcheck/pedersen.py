"""Pedersen commitments to single scalars, from tables of the two generators' multiples."""

from functools import cache
from itertools import accumulate, repeat

from py_arkworks_bls12381 import G1Point

from .field import SCALAR_BYTES, P
from .group import WIDTHS, generators


def commit_scalar(value: int, blind: int) -> G1Point:
    """value V + blind H. Under a uniform blind it says nothing about the value."""
    values, blinds = _multiples()
    return _times(values, value) + _times(blinds, blind)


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
    return sum((place[d] for place, d in zip(places, digits, strict=True) if d), G1Point.identity())
