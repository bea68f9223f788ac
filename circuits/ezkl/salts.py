"""Salts as bytes, for a release's opening and for the operator's private folder."""

from collections.abc import Sequence

from ..errors import Check, require
from .columns import SALTS, SCALAR_BYTES, Columns, R
from .plan import Hidden

Salts = dict[Hidden, list[int]]


def encode_salts(salts: Salts, items: Sequence[Hidden]) -> bytes:
    """Those of these tensors, in order."""
    return b"".join(s.to_bytes(SCALAR_BYTES, "little") for item in items for s in salts[item])


def decode_salts(data: bytes, items: Sequence[Hidden], columns: Columns) -> Salts:
    """The inverse."""
    counts = [SALTS * columns.count(item.size) for item in items]
    starts = range(0, len(data), SCALAR_BYTES)
    right = len(data) == SCALAR_BYTES * sum(counts)
    values = [int.from_bytes(data[at : at + SCALAR_BYTES], "little") for at in starts if right]
    require(right and max(values) < R, Check.WEIGHTS, "the salts do not match the commitments")
    each = iter(values)
    return {item: [next(each) for _ in range(n)] for item, n in zip(items, counts, strict=True)}
