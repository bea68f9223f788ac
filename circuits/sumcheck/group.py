"""BLS12-381 G1: the commitments' generators, and points as bytes."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from py_arkworks_bls12381 import G1Point, Scalar

from ..errors import Check, InputError, Rejected, require
from ..machine import cores
from .field import SCALAR_BYTES, P

POINT_BYTES = 48
WIDTHS = (512, 1024, 2048, 4096, 8192)

_DOMAIN = b"ZKUNLEARN-V1-BLS12381G1_XMD:SHA-256_SSWU_RO_"
_TABLE = Path(__file__).with_name("generators.bin")
_TABLE_SHA256 = "48a1d3d294ebc398530f93766011293ef5286f105eaafe836210fa29c35489aa"
_XY_BYTES = 96
_SUBSET_TESTS = 128
_THREADED_TERMS = 2048


@dataclass(frozen=True)
class Generators:
    """A row x commits as sum x_c columns[c] + b blind, and a scalar v as v value + b blind."""

    blind: G1Point
    value: G1Point
    columns: list[G1Point]


def derive_table() -> bytes:
    """The contents of generators.bin. The file ships because this takes seconds."""
    labels = [b"H", b"V", *(b"G%d" % column for column in range(max(WIDTHS)))]
    return b"".join(G1Point.hash_to_curve(label, _DOMAIN).to_xy_bytes_le() for label in labels)


@cache
def generators(width: int) -> Generators:
    """The generators for rows of this width."""
    table = _TABLE.read_bytes()
    if hashlib.sha256(table).hexdigest() != _TABLE_SHA256:
        raise InputError(f"{_TABLE} has been altered; reinstall zkunlearn")
    starts = range(0, (width + 2) * _XY_BYTES, _XY_BYTES)
    points = [G1Point.from_xy_bytes_unchecked_le(table[at : at + _XY_BYTES]) for at in starts]
    return Generators(points[0], points[1], points[2:])


def multiexp(points: Sequence[G1Point], values: Iterable[int]) -> G1Point:
    """sum values[k] * points[k], on all cores. The library's own routine truncates in silence."""
    scalars = [Scalar.from_le_bytes((v % P).to_bytes(SCALAR_BYTES, "little")) for v in values]
    if len(points) != len(scalars):
        raise ValueError("as many scalars as points are needed")
    threads = min(cores(), len(points) // _THREADED_TERMS)
    if threads < 2:
        return G1Point.multiexp_unchecked(list(points), scalars)
    with ThreadPoolExecutor(threads) as pool:
        shares = pool.map(
            lambda k: G1Point.multiexp_unchecked(list(points[k::threads]), scalars[k::threads]),
            range(threads),
        )
        return sum(shares, G1Point.identity())


def encode_points(points: Iterable[G1Point]) -> bytes:
    """Compressed, 48 bytes each."""
    return b"".join(point.to_compressed_bytes() for point in points)


def decode_points(data: bytes) -> list[G1Point]:
    """Points of the curve, each from its one encoding. `check_subgroup` must follow."""
    try:
        starts = range(0, len(data), POINT_BYTES)
        points = [
            G1Point.from_compressed_bytes_unchecked(data[k : k + POINT_BYTES]) for k in starts
        ]
    except ValueError:
        raise Rejected(Check.POINTS, "a point is not on the curve") from None
    require(encode_points(points) == data, Check.POINTS, "a point's encoding is not canonical")
    return points


def check_subgroup(points: Sequence[G1Point]) -> None:
    """Reject unless all points have the group's prime order.

    Many points are tested through the sums of 128 random subsets. If one point is outside the
    subgroup, then of the two sums with and without it at most one is inside, so all subsets pass
    with probability at most 2^-128.
    """
    if len(points) > 4 * _SUBSET_TESTS:
        points = [total for _ in range(_SUBSET_TESTS // 8) for total in _subset_sums(points)]
    inside = all(point.is_in_subgroup() for point in points)
    require(inside, Check.POINTS, "a point is outside the prime-order subgroup")


def _subset_sums(points: Sequence[G1Point]) -> list[G1Point]:
    """Eight independent subsets' sums for one addition a point: each bit of a byte is one."""
    buckets = [G1Point.identity()] * 256
    for byte, point in zip(secrets.token_bytes(len(points)), points, strict=True):
        buckets[byte] += point
    sums = []
    while len(buckets) > 1:
        even, odd = buckets[::2], buckets[1::2]
        sums.append(sum(odd, G1Point.identity()))
        buckets = [a + b for a, b in zip(even, odd, strict=True)]
    return sums
