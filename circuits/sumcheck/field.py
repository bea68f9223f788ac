"""The scalar field of BLS12-381, in Python integers.

A point of a multilinear polynomial lists its coordinates from the index's lowest bit up.
"""

import secrets
from collections.abc import Iterable, Sequence
from functools import cache
from math import prod

import numpy as np

from ..errors import Check, require

P = 0x73EDA753299D7D483339D80809A1D80553BDA402FFFE5BFEFFFFFFFF00000001
SCALAR_BYTES = 32

_LIMB_BITS = 16
_LIMBS = 16
_SPLIT_BITS = 18


def random_scalar() -> int:
    """A uniform element, from the operating system."""
    return secrets.randbelow(P)


def encode_scalars(values: Iterable[int], size: int = SCALAR_BYTES) -> bytes:
    """Little-endian, `size` bytes each."""
    return b"".join([value.to_bytes(size, "little") for value in values])


def decode_scalars(data: bytes, size: int = SCALAR_BYTES) -> list[int]:
    """The inverse of `encode_scalars`. Each element has one encoding."""
    values = [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]
    require(all(value < P for value in values), Check.FORMAT, "a scalar is not reduced")
    return values


def dot(left: Iterable[int], right: Iterable[int]) -> int:
    """The inner product of two vectors of one length."""
    return sum(a * b for a, b in zip(left, right, strict=True)) % P


def eq(left: Sequence[int], right: Sequence[int]) -> int:
    """The multilinear extension of "these two indexes are equal"."""
    return prod((a * b + (1 - a) * (1 - b)) % P for a, b in zip(left, right, strict=True)) % P


def eq_table(point: Sequence[int], factor: int = 1) -> list[int]:
    """factor * eq(point, x) for every index x."""
    table = [factor]
    for coordinate in point:
        high = [value * coordinate % P for value in table]
        table = [(value - part) % P for value, part in zip(table, high, strict=True)] + high
    return table


def lagrange(degree: int, x: int) -> list[int]:
    """The weights that give g(x) from g(0), ..., g(degree)."""
    nodes = range(degree + 1)
    return [_inverse(degree, i) * prod(x - j for j in nodes if j != i) % P for i in nodes]


@cache
def _inverse(degree: int, node: int) -> int:
    return pow(prod(node - j for j in range(degree + 1) if j != node), -1, P)


def combine_rows(weights: Sequence[int], rows: np.ndarray) -> list[int]:
    """sum_k weights[k] * rows[k] for a matrix of machine integers, exactly, through BLAS.

    The weights are cut into limbs, so that no partial sum needs more than float64's 53 bits.
    """
    largest = max(int(rows.max()), -int(rows.min()))
    if (largest * len(rows)) >> (53 - _LIMB_BITS):
        assert largest >> _SPLIT_BITS, "too many rows for exact products"
        low = combine_rows(weights, rows & (2**_SPLIT_BITS - 1))
        high = combine_rows(weights, rows >> _SPLIT_BITS)
        return [(a + (b << _SPLIT_BITS)) % P for a, b in zip(low, high, strict=True)]
    limbs = np.frombuffer(encode_scalars(weights), "<u2").reshape(-1, _LIMBS)
    return _from_limbs((limbs.T.astype(np.float64) @ rows.astype(np.float64)).astype(np.int64))


def _from_limbs(sums: np.ndarray) -> list[int]:
    """Each column's value, by carrying into a two's complement number four limbs longer."""
    digits = np.empty((sums.shape[1], _LIMBS + 4), "<u2")
    carry = np.zeros(sums.shape[1], np.int64)
    for limb in range(_LIMBS + 4):
        if limb < _LIMBS:
            carry += sums[limb]
        digits[:, limb] = carry & 0xFFFF
        carry >>= _LIMB_BITS
    data, size = digits.tobytes(), digits.shape[1] * 2
    starts = range(0, len(data), size)
    return [int.from_bytes(data[at : at + size], "little", signed=True) % P for at in starts]
