"""A part's large sumcheck, over K D^2 + (gamma1 (1 - K) + gamma2) U^2 + gamma3 T U.

K = 1 - M is zero on the padding, like U and D. No field table of the part's size is ever built:

- The first four rounds see the data only through sums of products within runs of 16 columns,
  which are integers. The field tables start after them, 16 times smaller.
- While columns are being bound, sum T U = sum_t alpha_t <Q_t, P_t^T U>, which needs no T.
"""

from dataclasses import dataclass

import numpy as np

from ...circuits.sumcheck.field import P
from ...circuits.sumcheck.layout import Block
from ..kernels import tables
from ..kernels.tables import Table
from .arguments import Sumcheck, Term, only, padded
from .projection import Projections

_RUN_BITS = 4


@dataclass(frozen=True)
class Ending:
    """The polynomials at the sumcheck's final point."""

    k: int
    t: int
    u: int
    d: int | None


class MainSumcheck:
    """Holds a part's integers, in runs of columns. An enrollment's part has no D."""

    def __init__(self, block: Block, keep: np.ndarray, u: np.ndarray, d: np.ndarray | None) -> None:
        self._block = block
        self._run_bits = min(_RUN_BITS, block.bits[2])
        self._run = 1 << self._run_bits
        named = {"K": keep, "U": u} | ({} if d is None else {"D": d})
        self._runs = {name: self._in_runs(values) for name, values in named.items()}
        self._uu, self._kuu = tables.gram(self._runs["U"], self._runs["K"])
        self._kdd = None if d is None else tables.gram(self._runs["D"], self._runs["K"])[1]

    def norms(self) -> list[int]:
        """q = |U|^2 and, in a step, s = |K * D|^2."""
        run = np.arange(self._run)
        diagonals = [self._uu[run * (self._run + 1)]]
        if self._kdd is not None:
            diagonals.append(self._kdd[run * (self._run + 1), run])
        return [sum(tables.integers(diagonal)) % P for diagonal in diagonals]

    def prove(
        self, check: Sumcheck, gammas: list[int], alpha: list[int], projections: Projections
    ) -> Ending:
        """Run all rounds: within the runs, over the rest of the columns, then over the lines."""
        block, alphas = self._block, tables.table(alpha)
        gamma1, gamma2, gamma3 = gammas
        terms: list[Term] = [(-gamma1, "K U U"), (gamma1 + gamma2, "U U")]
        terms += [] if self._kdd is None else [(1, "K D D")]
        self._bind_runs(check, gammas, alphas, projections)

        weights, rounds = tables.eq_table(check.point), block.bits[2] - self._run_bits
        lines = block.shape[0] * block.shape[1]
        factors = {n: self._folded(weights, runs, lines) for n, runs in self._runs.items()}
        factors["B"] = self._folded(weights, self._in_runs(projections.projected), len(alpha))
        right = projections.right.reshape(len(alpha), -1, self._run).transpose(0, 2, 1)
        factors["A"] = tables.combine(tables.outer(alphas, weights), right)
        factors = check.run(rounds, [*terms, (gamma3, "A B")], **factors)

        spread = {name: self._over_padded_lines(factors[name]) for name in self._runs}
        spread["T"] = tables.combine(factors["A"], projections.left[None])
        final = check.run(sum(block.bits[:2]), [*terms, (gamma3, "T U")], **spread)
        d = only(final["D"]) if "D" in final else None
        return Ending(only(final["K"]), only(final["T"]), only(final["U"]), d)

    def _bind_runs(
        self, check: Sumcheck, gammas: list[int], alphas: Table, projections: Projections
    ) -> None:
        """Within a run, the sum is sum_{a,b} eq(a, x) eq(b, x) S[a, b](x) for a small tensor S."""
        run, (gamma1, gamma2, gamma3) = self._run, gammas
        b = self._in_runs(projections.projected).reshape(len(alphas), -1, run)
        q = projections.right.reshape(len(alphas), -1, run)[:, : b.shape[1]]
        products = q.transpose(0, 2, 1).astype(np.float64) @ b.astype(np.float64)
        tu = tables.combine(alphas, products.astype(np.int64).reshape(1, len(alphas), -1))[0]
        pieces = [np.repeat(tu, run, axis=0), np.repeat(self._uu, run, axis=0), self._kuu]
        weights = [gamma3, gamma1 + gamma2, -gamma1]
        if self._kdd is not None:
            pieces, weights = [*pieces, self._kdd], [*weights, 1]
        first, second, x = np.indices((run, run, run))
        check.run(
            self._run_bits,
            [(1, "first second S")],
            first=tables.lift(first == x),
            second=tables.lift(second == x),
            S=tables.weighted_sum(weights, pieces),
        )

    def _in_runs(self, values: np.ndarray) -> np.ndarray:
        lines = values.reshape(-1, self._block.shape[2])
        if missing := -lines.shape[1] % self._run:
            lines = np.pad(lines, ((0, 0), (0, missing)))
        return np.ascontiguousarray(lines).reshape(-1, self._run)

    def _folded(self, weights: Table, runs: np.ndarray, lines: int) -> Table:
        folded = tables.combine(weights, runs.T[None]).reshape(lines, -1, 4)
        return padded(folded, self._block.bits[2] - self._run_bits)

    def _over_padded_lines(self, values: Table) -> Table:
        spread = np.zeros((1 << sum(self._block.bits[:2]), 4), np.uint64)
        spread[self._block.line_ids()] = values.reshape(-1, 4)
        return spread
