"""Tables of scalar-field elements: uint64 arrays whose last axis holds four Montgomery words."""

from collections.abc import Sequence

import numpy as np

from ...circuits.sumcheck.field import P, decode_scalars, encode_scalars
from .wide import Montgomery, add_product, add_scaled, kernel

Table = np.ndarray

_FIELD = Montgomery(P)
_add, _sub, _mul, _load, _store = _FIELD.add, _FIELD.sub, _FIELD.mul, _FIELD.load, _FIELD.store
_ZERO, _R, _R2 = (_FIELD.constant(v) for v in (0, _FIELD.radix, _FIELD.radix**2 % P))
_INVERSE_R = pow(_FIELD.radix, -1, P)
_PIECE_ENTRIES = 2**17
_TILE = 128  # sums that `combine` keeps at once: they stay in the first-level cache


def table(values: Sequence[int]) -> Table:
    """From Python integers."""
    data = bytearray(encode_scalars(value * _FIELD.radix % P for value in values))
    return np.frombuffer(data, np.uint64).reshape(-1, 4)


def integers(values: Table) -> list[int]:
    """To Python integers."""
    return [value * _INVERSE_R % P for value in decode_scalars(values.tobytes())]


def eq_table(point: Sequence[int]) -> Table:
    """eq(point, x) for every index x."""
    result = table([1])
    for coordinate in point:
        result = outer(table([1 - coordinate, coordinate]), result)
    return result


def outer(high: Table, low: Table) -> Table:
    """All products, with `low`'s index in the low place."""
    return _outer(_flat(high), _flat(low))


def weighted_sum(weights: Sequence[int], rows: Sequence[Table]) -> Table:
    """sum_k weights[k] * rows[k]."""
    total = np.zeros_like(rows[0])
    for weight, row in zip(weights, rows, strict=True):
        _add_multiple(total, table([weight]), _flat(row))
    return total


def bind(values: Table, r: int) -> Table:
    """Fix the lowest bit of the index at r."""
    return _bind(_flat(values), table([r]))


def round_sums(factors: Sequence[Table]) -> list[int]:
    """The sum of the product of two or three tables, with the lowest bit at 0, at 2 and at 3."""
    a, b, *rest = (_flat(factor) for factor in factors)
    assert all(len(other) == len(a) for other in (b, *rest))
    return integers(_round_sums(a, b, rest[0] if rest else a[:0]))


def combine(weights: Table, rows: np.ndarray) -> Table:
    """out[g, c] = sum_k weights[g, k] * rows[g, k, c], for machine integers in any strides."""
    assert weights.size == 4 * rows.shape[0] * rows.shape[1]
    step = max(_PIECE_ENTRIES // (rows.shape[0] * rows.shape[1]), _TILE)
    if rows.shape[2] > step and (rows.dtype != np.int64 or not rows.flags.forc):
        starts = range(0, rows.shape[2], step)  # a piece at a time, since it must be copied
        return np.concatenate(
            [combine(weights, rows[:, :, at : at + step]) for at in starts], axis=1
        )
    rows = rows.astype(np.int64, copy=False)
    across = abs(rows.strides[1]) < abs(rows.strides[2])  # which way the entries lie in memory
    laid = np.ascontiguousarray(rows.transpose(0, 2, 1) if across else rows)
    return _combine(_flat(weights), laid, across)


def lift(values: np.ndarray) -> Table:
    """Machine integers as field elements."""
    return _flat(combine(table([1]), values.reshape(1, 1, -1)))


def gram(values: np.ndarray, keep: np.ndarray) -> tuple[Table, Table]:
    """For rows x of s integers, sum x_a x_b as [a, b] and sum keep_c x_a x_b as [a, b, c]."""
    size = values.shape[1]
    pieces = _gram(values, keep).view(np.uint32).astype(np.int64)
    pieces[..., -1] = pieces[..., -1].astype(np.int32)
    lower, upper = np.tril_indices(size, -1)
    pieces[:, upper, lower] = pieces[:, lower, upper]
    pieces[:size] = pieces[size] - pieces[:size]
    places = table([2 ** (32 * piece) for piece in range(6)])
    sums = combine(places, pieces.reshape(1, -1, 6).transpose(0, 2, 1)).reshape(size + 1, -1, 4)
    return sums[size], sums[:size].transpose(1, 0, 2)


def _flat(values: Table) -> Table:
    return np.ascontiguousarray(values).reshape(-1, 4)


@kernel
def _outer(high: Table, low: Table) -> Table:
    out = np.empty((len(high) * len(low), 4), np.uint64)
    for i in range(len(high)):
        for j in range(len(low)):
            _store(out, i * len(low) + j, _mul(_load(high, i), _load(low, j)))
    return out


@kernel
def _add_multiple(total: Table, weight: Table, row: Table) -> None:
    for k in range(len(total)):
        _store(total, k, _add(_load(total, k), _mul(_load(weight, 0), _load(row, k))))


@kernel
def _bind(values: Table, r: Table) -> Table:
    out = np.empty((len(values) // 2, 4), np.uint64)
    for k in range(len(out)):
        low = _load(values, 2 * k)
        _store(out, k, _add(low, _mul(_load(r, 0), _sub(_load(values, 2 * k + 1), low))))
    return out


@kernel
def _round_sums(a: Table, b: Table, c: Table) -> Table:
    sums = np.zeros((3, 4), np.uint64)
    z = dz = _ZERO
    for k in range(0, len(a), 2):
        x, y = _load(a, k), _load(b, k)
        dx, dy = _sub(_load(a, k + 1), x), _sub(_load(b, k + 1), y)
        if x == _ZERO and dx == _ZERO:
            continue
        if len(c):
            z = _load(c, k)
            dz = _sub(_load(c, k + 1), z)
        for at in range(4):
            if at != 1:
                product = _mul(_mul(x, y), z) if len(c) else _mul(x, y)
                _store(sums, max(at - 1, 0), _add(_load(sums, max(at - 1, 0)), product))
            x, y, z = _add(x, dx), _add(y, dy), _add(z, dz)
    return sums


@kernel
def _combine(weights: Table, rows: np.ndarray, across: bool) -> Table:
    groups = len(rows)
    count, columns = (rows.shape[2], rows.shape[1]) if across else (rows.shape[1], rows.shape[2])
    row_stride, column_stride = (1, count) if across else (columns, 1)
    entries = rows.reshape(-1)
    signed = np.empty((2 * len(weights), 4), np.uint64)
    for k in range(len(weights)):
        _store(signed, 2 * k, _load(weights, k))
        _store(signed, 2 * k + 1, _sub(_ZERO, _load(weights, k)))
    out = np.empty((groups, columns, 4), np.uint64)
    sums = np.empty((_TILE, 6), np.uint64)
    for g in range(groups):
        for start in range(0, columns, _TILE):
            tile = min(_TILE, columns - start)
            sums[:tile] = 0
            for k in range(count):
                first = g * count * columns + k * row_stride + start * column_stride
                for c in range(tile):
                    x = entries[np.uint64(first + c * column_stride)]
                    add_scaled(sums, c, _load(signed, 2 * (g * count + k) + (x < 0)), abs(x))
            for c in range(tile):
                low = sums[c, 0], sums[c, 1], sums[c, 2], sums[c, 3]
                high = sums[c, 4], sums[c, 5], np.uint64(0), np.uint64(0)
                _store(out, g * columns + start + c, _add(_mul(_R, low), _mul(_R2, high)))
    return out


@kernel
def _gram(values: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Lower triangles: [c] sums the rows whose entry c is dropped, and the last sums them all."""
    size = values.shape[1]
    sums = np.zeros((size + 1, size, size, 3), np.uint64)
    for k in range(len(values)):
        x = values[k]
        if not x.any():
            continue
        for c in range(size + 1):
            if c == size or not keep[k, c]:
                for a in range(size):
                    for b in range(a + 1):
                        add_product(sums, (c * size + a) * size + b, x[a], x[np.uint64(b)])
    return sums
