"""Group-OBS: zero the masked weights, and move the others so that the layer changes least."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ..circuits.relation import LAMBDA, residual_bound
from .kernels.wide import kernel

_CHUNK_ENTRIES, _LEAST_CHUNK_ROWS = 2**18, 256
_SYSTEM_ENTRIES = 2**18  # of the small systems that are solved at once
_ROUNDING_COLUMNS = 64


@dataclass(frozen=True)
class Solution:
    """U, Delta = U - W and D = Delta C, as int64."""

    after: np.ndarray
    delta: np.ndarray
    d: np.ndarray


class Curvature:
    """One group's C = L L^T + lambda I, and the solutions that it defines."""

    def __init__(self, factor: np.ndarray) -> None:
        factor = factor.astype(np.float64)
        self.matrix = factor @ factor.T  # exact: no entry exceeds |L|^2, which is below 2^53
        self.matrix[np.diag_indices(len(factor))] += LAMBDA
        self._longest_column = float(np.sqrt(np.einsum("ij,ij->i", self.matrix, self.matrix).max()))
        # Not `cached_property`, whose one lock in Python 3.11 would make all layers take turns.
        self._inverse: np.ndarray | None = None
        self._rounding: Rounding | None = None

    @property
    def inverse(self) -> np.ndarray:
        """H, from a Cholesky factor: a third of the work of a general inverse."""
        if self._inverse is None:
            self._inverse = np.asarray(linalg.inv(self.matrix, check_finite=False, assume_a="pos"))
        return self._inverse

    @property
    def rounding(self) -> "Rounding":
        """How to round a solution to whole steps."""
        if self._rounding is None:
            self._rounding = Rounding(self.inverse)
        return self._rounding

    def prepared(self) -> "Curvature":
        """With all worked out, so that threads may share it."""
        assert self.rounding
        return self

    def compensate(self, weights: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The exact solution for each row, w - w_M (H_MM)^-1 H_M, in floating point."""
        exact, counts = weights.astype(np.float64), mask.sum(axis=1)
        moving = np.flatnonzero((counts > 0) & (counts < mask.shape[1]))
        multipliers = np.zeros((len(moving), mask.shape[1]))
        for count in np.unique(counts[moving]).tolist():
            alike = np.flatnonzero(counts[moving] == count)
            batch = max(_SYSTEM_ENTRIES // count**2, 1)
            for start in range(0, len(alike), batch):
                places = alike[start : start + batch, None]
                rows = moving[places]
                columns = np.nonzero(mask[rows[:, 0]])[1].reshape(len(rows), count)
                systems = self.inverse[columns[:, :, None], columns[:, None, :]]
                solved = np.linalg.solve(systems, exact[rows, columns, None])
                multipliers[places, columns] = solved[..., 0]
        exact[moving] -= multipliers @ self.inverse
        exact[mask] = 0
        return exact

    def solve(self, steps: np.ndarray, mask: np.ndarray) -> Solution:
        """The solution in whole steps."""
        solved = Solution(steps.copy(), np.zeros_like(steps), np.zeros_like(steps))
        self.solve_in_place(solved.after, mask, solved.delta, solved.d)
        return solved

    def solve_in_place(
        self, steps: np.ndarray, mask: np.ndarray, delta: np.ndarray, d: np.ndarray
    ) -> None:
        """`delta` and `d` start as zeros. Rows with only zeros under the mask stay as they are."""
        moving = np.flatnonzero((mask & (steps != 0)).any(axis=1))
        size = max(_CHUNK_ENTRIES // steps.shape[1], _LEAST_CHUNK_ROWS)
        for rows in np.split(moving, range(size, len(moving), size)) if len(moving) else ():
            old, own = steps[rows], mask[rows]
            delta[rows] = change = self.rounding.round(self.compensate(old, own), own) - old
            d[rows] = self.times(change)
        self._repair(steps, mask, delta, d)
        steps += delta

    def times(self, delta: np.ndarray) -> np.ndarray:
        """Delta C, exactly. By Cauchy-Schwarz, two norms bound every partial sum."""
        rows = delta.astype(np.float64)
        bound = np.sqrt(np.einsum("ij,ij->i", rows, rows).max()) * self._longest_column
        assert bound < 2**62, "the update is out of range"
        if bound < 0.99 * 2**53:
            return (rows @ self.matrix).astype(np.int64)
        high = (delta + 2**9) >> 10
        return (self.times(high) << 10) + self.times(delta - (high << 10))

    def _repair(
        self, steps: np.ndarray, mask: np.ndarray, delta: np.ndarray, d: np.ndarray
    ) -> None:
        """While over the tolerance, round the worst rows again in their own free columns alone.

        The shared rounding passes errors on to columns that a heavy mask has pinned at zero.
        """
        residuals = np.einsum("ij,ij,ij->i", d, d, ~mask, dtype=np.float64)
        excess = residuals.sum() - 0.99 * residual_bound(steps.size)
        for row in np.argsort(-residuals):
            if excess <= 0 or not residuals[row]:
                return
            kept, one = np.flatnonzero(~mask[row]), slice(row, row + 1)
            own = Rounding(np.linalg.inv(self.matrix[np.ix_(kept, kept)]))
            exact = self.compensate(steps[one], mask[one])
            delta[row, kept] = own.round(exact[:, kept], mask[one, kept])[0] - steps[row, kept]
            d[one] = self.times(delta[one])
            excess += np.square(d[row, kept], dtype=np.float64).sum() - residuals[row]


class Groups:
    """The curvature of a G x m x n view, from its factor. `blocks.Blocks` is the twin for m = 1."""

    def __init__(self, factor: np.ndarray) -> None:
        self._groups = [Curvature(group) for group in factor]

    def compensate(self, weights: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The exact solution."""
        each = zip(self._groups, weights, mask, strict=True)
        return np.stack([group.compensate(w, m) for group, w, m in each])

    def pull(self, gradient: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """(g H)_ij / H_jj. Masked weights cannot move, so their share of g H is compensated."""
        each = zip(self._groups, gradient, mask, strict=True)
        return np.stack(
            [c.compensate(g @ c.inverse, m) / np.diagonal(c.inverse) for c, g, m in each]
        )

    def stiffness(self, mask: np.ndarray) -> np.ndarray:
        """1 / (H_jj trace C), as G x 1 x n: one line serves all rows, whatever their masks.

        It is the share of a neuron's typical change that compensation cannot make up for.
        """
        each = (np.diagonal(group.inverse) * np.trace(group.matrix) for group in self._groups)
        return 1 / np.stack(list(each))[:, None]

    def compensate_rows(
        self, groups: np.ndarray, weights: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """The exact solution for single rows, each of which belongs to the given group."""
        exact = np.empty(weights.shape)
        for group in np.unique(groups).tolist():
            own = groups == group
            exact[own] = self._groups[group].compensate(weights[own], mask[own])
        return exact


class Rounding:
    """Rounds column by column, and moves each error onto the later columns, as GPTQ does.

    The residual is |error C|, so the metric is C^2, whose inverse H^2 is R^T R for the R in a QR
    of H. (A Cholesky factorisation of H^2 breaks down.) Rounding to nearest leaves several times
    the tolerance on real models. The stiffest columns go first, while most others can still move.
    """

    def __init__(self, inverse: np.ndarray) -> None:
        self._order = np.argsort(np.diagonal(inverse))
        triangle = np.linalg.qr(inverse[:, self._order], mode="r")
        self._feedback = triangle / np.diagonal(triangle)[:, None]
        self.expected_steps = float(np.sqrt(np.mean(np.diagonal(triangle) ** -2) / 12) / LAMBDA)

    def round(self, exact: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Whole steps that float32 holds exactly, and zero on the mask."""
        values, pinned = exact.T[self._order], mask.T[self._order]
        errors = np.empty(values.shape)
        for start in range(0, len(values), _ROUNDING_COLUMNS):
            span = slice(start, start + _ROUNDING_COLUMNS)
            values[span] -= self._feedback[:start, span].T @ errors[:start]
            feedback = np.ascontiguousarray(self._feedback[span, span])
            _round_columns(values[span], pinned[span], feedback, errors[span])
        return values[np.argsort(self._order)].T.astype(np.int64, order="C")


@kernel
def _round_columns(
    values: np.ndarray, pinned: np.ndarray, feedback: np.ndarray, errors: np.ndarray
) -> None:
    """The first index is the layer's column, and the second its row."""
    for column in range(len(values)):
        for earlier in range(column):
            share = feedback[earlier, column]
            for row in range(values.shape[1]):
                values[column, row] -= share * errors[earlier, row]
        for row in range(values.shape[1]):
            whole = 0.0 if pinned[column, row] else np.float32(np.rint(values[column, row]))
            errors[column, row] = values[column, row] - whole
            values[column, row] = whole
