"""The group equations that a proof must satisfy, gathered and then checked all at once."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from py_arkworks_bls12381 import G1Point

from ...circuits.errors import Check, Rejected
from ...circuits.sumcheck.field import P
from ...circuits.sumcheck.group import check_subgroup, decode_points, generators, multiexp
from ...circuits.sumcheck.layout import Block

_REASONS = {
    Check.RELATION: "the proof of the mask, the norms and the weights' range fails",
    Check.OUTER_PRODUCT: "the proof that D = Z L^T + lambda Delta fails",
    Check.INNER_PRODUCT: "the proof that Z = Delta L fails",
    Check.BITS: "the proof that the bounds' slack consists of bits fails",
    Check.OPENING: "the proof is not about the committed values, or a norm is over its bound",
}


@dataclass(frozen=True, eq=False)
class Rows:
    """A block's rows, less those in `minus`, weighted for an evaluation at `point`.

    It stands in a `Sum` as one term, so that memory does not grow with parts times rows.
    """

    block: Block
    point: Sequence[int]
    rows: range
    minus: range | None


class Sum:
    """A linear combination of points, by their numbers in `Equations`, not yet evaluated."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Any, int]) -> None:
        self.terms = terms

    def __add__(self, other: "Sum") -> "Sum":
        return weighted([1, 1], [self, other])

    def __sub__(self, other: "Sum") -> "Sum":
        return weighted([1, -1], [self, other])

    def __mul__(self, factor: int) -> "Sum":
        return weighted([factor], [self])


def weighted(weights: Iterable[int], sums: Iterable[Sum]) -> Sum:
    """sum_k weights[k] * sums[k]."""
    terms: dict[int | Rows, int] = {}
    for weight, item in zip(weights, sums, strict=True):
        for point, coefficient in item.terms.items():
            terms[point] = (terms.get(point, 0) + weight * coefficient) % P
    return Sum(terms)


def over(points: Sequence[int], weights: Sequence[int]) -> Sum:
    """A combination of distinct points."""
    return Sum(dict(zip(points, weights, strict=True)))


ZERO, H, V = Sum({}), Sum({0: 1}), Sum({1: 1})


class Equations:
    """The points that a proof mentions, and the combinations of them that must be zero."""

    def __init__(self, width: int) -> None:
        basis = generators(width)
        self._points = [basis.blind, basis.value]
        self._received: list[G1Point] = []
        self._zeros: list[tuple[Check, Sum]] = []
        self.columns = self.known(basis.columns)

    def known(self, points: Sequence[G1Point]) -> range:
        """Number points that are known to be in the subgroup."""
        self._points += points
        return range(len(self._points) - len(points), len(self._points))

    def received(self, data: bytes) -> range:
        """Number points that come from the prover."""
        points = decode_points(data)
        self._received += points
        return self.known(points)

    def demand(self, check: Check, left: Sum, right: Sum) -> None:
        """Note that two combinations must be equal."""
        self._zeros.append((check, left - right))

    def settle(self) -> None:
        """Reject unless every equation holds, naming the first check that fails."""
        check_subgroup(self._received)
        if self._hold([zero for _, zero in self._zeros]):
            return
        for check in sorted(_REASONS):
            if not self._hold([zero for owner, zero in self._zeros if owner == check]):
                raise Rejected(check, _REASONS[check])
        raise Rejected(Check.OPENING, _REASONS[Check.OPENING])

    def _hold(self, zeros: list[Sum]) -> bool:
        """With weights that the prover cannot know, errors do not cancel."""
        total: dict[int, int] = defaultdict(int)
        for term, factor in weighted([secrets.randbits(128) for _ in zeros], zeros).terms.items():
            if not isinstance(term, Rows):
                total[term] += factor
                continue
            weights = term.block.row_weights(term.point, factor)
            for row, weight in zip(term.rows, weights, strict=True):
                total[row] += weight
            if term.minus is not None:
                for row, weight in zip(term.minus, weights, strict=True):
                    total[row] -= weight
        return multiexp([self._points[k] for k in total], total.values()) == G1Point.identity()
