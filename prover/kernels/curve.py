"""Row commitments to small integers: many short multi-scalar multiplications on one basis.

Every step sorts points into buckets by a digit of their scalars and adds up each bucket. The
buckets are the next step's points, and their digits' values its scalars. All additions are
affine, in batches that share one inversion: six multiplications each.
"""

from collections.abc import Sequence

import numpy as np
from py_arkworks_bls12381 import G1Point

from .wide import Montgomery, kernel

_MODULUS = int(
    "1a0111ea397fe69a4b1ba7b6434bacd764774b84f38512bf"
    "6730d2a0f6b0f6241eabfffeb153ffffb9feffffffffaaab",
    16,
)
_FIELD = Montgomery(_MODULUS)
_add, _sub, _mul, _load, _store = _FIELD.add, _FIELD.sub, _FIELD.mul, _FIELD.load, _FIELD.store
_ZERO, _ONE = _FIELD.constant(0), _FIELD.constant(_FIELD.radix)
_INVERSE_POWER = np.array([int(bit) for bit in f"{_MODULUS - 2:b}"], np.uint8)

_WINDOWS = (10, 5, 2)  # digits of two bits are -1 to 2, so the last buckets weigh 1, 2, 4, 8...
_BATCH_ENTRIES = 2**16
MAX_BITS = 48

Points = np.ndarray  # [..., 2, 6]: x and y in Montgomery form. (0, 0) is the point at infinity


def affine(points: Sequence[G1Point]) -> Points:
    """From the library's points."""
    data = bytearray(b"".join(point.to_xy_bytes_le() for point in points))
    coordinates = np.frombuffer(data, np.uint64).reshape(-1, 6)
    return _scaled(coordinates, _FIELD.constant(_FIELD.radix**2 % _MODULUS)).reshape(-1, 2, 6)


def multiply(basis: Points, rows: np.ndarray) -> list[G1Point]:
    """sum_c row[c] * basis[c] for each row of an integer matrix."""
    assert rows.shape[1] <= len(basis)
    assert _bit_length(rows) <= MAX_BITS
    batch = max(_BATCH_ENTRIES // rows.shape[1], 1)
    places = (MAX_BITS + 8) // 2 * 2  # each step's signed digits may carry one bit further
    powers = np.zeros((len(rows), places, 2, 6), np.uint64)
    used = 1
    for start in range(0, len(rows), batch):
        points, scalars = basis[None], rows[start : start + batch].astype(np.int64)
        for window in _WINDOWS:
            points, scalars = _buckets(points, scalars, window, _bit_length(scalars) // window + 1)
        powers[start : start + batch, : points.shape[1]] = points
        used = max(used, points.shape[1])
    plain = _scaled(_horner(powers, used).reshape(-1, 6), _FIELD.constant(1)).reshape(-1, 12)
    return [G1Point.from_xy_bytes_unchecked_le(point.tobytes()) for point in plain]


def _bit_length(values: np.ndarray) -> int:
    return max(int(values.max()), -int(values.min())).bit_length()


@kernel
def _scaled(coordinates: np.ndarray, factor: tuple[np.uint64, ...]) -> np.ndarray:
    out = np.empty_like(coordinates)
    for k in range(len(coordinates)):
        _store(out, k, _mul(_load(coordinates, k), factor))
    return out


@kernel
def _buckets(
    points: Points, scalars: np.ndarray, window: int, digits: int
) -> tuple[Points, np.ndarray]:
    """Fewer points and sparser scalars with the same sum for each row. Rows may share `points`."""
    rows, count = scalars.shape
    half = 1 << (window - 1)
    edges = np.zeros(rows * digits * half + 2, np.int64)
    work = np.empty((0, 2, 6), np.uint64)
    for placing in range(2):  # a counting sort: count, then place
        for row in range(rows):
            first = row * count if len(points) > 1 else 0
            for c in range(count):
                rest, place = abs(scalars[row, c]), row * digits
                while rest:
                    digit = ((rest + half - 1) & (2 * half - 1)) - half + 1
                    bucket = place * half + abs(digit)
                    rest, place = (rest - digit) >> window, place + 1
                    if digit and placing:
                        y = _load(points, 2 * (first + c) + 1)
                        flip = (digit < 0) != (scalars[row, c] < 0)
                        _store(work, 2 * edges[bucket], _load(points, 2 * (first + c)))
                        _store(work, 2 * edges[bucket] + 1, _sub(_ZERO, y) if flip else y)
                        edges[bucket] += 1
                    elif digit:
                        edges[bucket + 1] += 1
        if not placing:
            for bucket in range(1, len(edges)):
                edges[bucket] += edges[bucket - 1]
            work = np.empty((edges[-1], 2, 6), np.uint64)
    _add_runs(work, edges[:-1])
    sums = np.zeros((rows, digits * half, 2, 6), np.uint64)
    weights = np.zeros((rows, digits * half), np.int64)
    for bucket in range(len(edges) - 2):
        if edges[bucket] < edges[bucket + 1]:
            row, slot = divmod(bucket, digits * half)
            weights[row, slot] = (slot % half + 1) << (slot // half * window)
            _copy(sums, bucket, work, edges[bucket])
    return sums, weights


@kernel
def _add_runs(work: Points, edges: np.ndarray) -> None:
    """Leave the sum of each run of points in its first place, by a tree of additions."""
    lefts = np.empty(len(work) // 2, np.int64)
    gap = 1
    while True:
        pairs = 0
        for run in range(len(edges) - 1):
            for left in range(edges[run], edges[run + 1] - gap, 2 * gap):
                lefts[pairs] = left
                pairs += 1
        if not pairs:
            return
        _add_pairs(work, lefts[:pairs], gap)
        gap *= 2


@kernel
def _horner(powers: Points, used: int) -> Points:
    """sum_k 2^k powers[row, k] for each row."""
    rows, places = powers.shape[:2]
    work = powers.reshape(-1, 2, 6)
    for place in range(used - 1, 0, -1):
        _add_pairs(work, np.arange(place, len(work), places), np.int64(0))
        _add_pairs(work, np.arange(place - 1, len(work), places), np.int64(1))
    out = np.empty((rows, 2, 6), np.uint64)
    for row in range(rows):
        _copy(out, row, work, row * places)
    return out


@kernel
def _copy(target: Points, to: int, source: Points, at: int) -> None:
    _store(target, 2 * to, _load(source, 2 * at))
    _store(target, 2 * to + 1, _load(source, 2 * at + 1))


@kernel
def _add_pairs(work: Points, lefts: np.ndarray, gap: int) -> None:
    """work[k] += work[k + gap] for each k in `lefts`, with one inversion for all the slopes."""
    slopes = np.empty((len(lefts), 12), np.uint64)  # rise times the runs so far, and run
    live = np.empty(len(lefts), np.int64)
    product, count = _ONE, 0
    for left in lefts:
        x1, y1 = _load(work, 2 * left), _load(work, 2 * left + 1)
        x2, y2 = _load(work, 2 * (left + gap)), _load(work, 2 * (left + gap) + 1)
        run, rise = _sub(x2, x1), _sub(y2, y1)
        if y2 == _ZERO:  # no point of the curve has y = 0
            continue
        if y1 == _ZERO:
            _copy(work, left, work, left + gap)
            continue
        if run == _ZERO:
            if rise != _ZERO:
                _store(work, 2 * left, _ZERO)
                _store(work, 2 * left + 1, _ZERO)
                continue
            square = _mul(x1, x1)
            run, rise = _add(y1, y1), _add(_add(square, square), square)
        _store(slopes, 2 * count, _mul(rise, product))
        _store(slopes, 2 * count + 1, run)
        product, live[count] = _mul(product, run), left
        count += 1
    inverse = _ONE
    for bit in _INVERSE_POWER[: len(_INVERSE_POWER) if count else 0]:
        inverse = _mul(inverse, inverse)
        if bit:
            inverse = _mul(inverse, product)
    for k in range(count - 1, -1, -1):
        slope = _mul(_load(slopes, 2 * k), inverse)
        inverse = _mul(inverse, _load(slopes, 2 * k + 1))
        x1 = _load(work, 2 * live[k])
        x3 = _sub(_sub(_mul(slope, slope), x1), _load(work, 2 * (live[k] + gap)))
        y3 = _sub(_mul(slope, _sub(x1, x3)), _load(work, 2 * live[k] + 1))
        _store(work, 2 * live[k], x3)
        _store(work, 2 * live[k] + 1, y3)
