"""Group-OBS for many blocks of one row each. Their systems are r x r, and are solved together."""

from collections.abc import Iterator

import numpy as np

from ..circuits.relation import LAMBDA, residual_bound
from .solve import Curvature, Solution

_CHUNK_ENTRIES = 2**19


class Blocks:
    """The curvature of a G x 1 x n view, from its factor, G x n x r."""

    def __init__(self, factor: np.ndarray) -> None:
        self._factor = factor

    def compensate(self, weights: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """The exact solution: the free weights move by L_F (L_F^T L_F + lambda I)^-1 L_M^T w_M."""
        exact = np.where(mask, 0, weights).astype(np.float64)
        lost = weights - exact
        for groups, factor in self._chunks(np.flatnonzero(lost.any(axis=(1, 2)))):
            free = factor * ~mask[groups].mT
            exact[groups] += (free @ np.linalg.solve(_system(free), (lost[groups] @ factor).mT)).mT
        return exact

    def pull(self, gradient: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """(g H)_j / H_jj, where H is the inverse of the free weights' curvature."""
        pulls = np.empty(gradient.shape)
        for groups, free, solved, diagonal in self._inverses(mask):
            own = gradient[groups]
            pulls[groups] = (own - own @ solved @ free.mT) / diagonal
        return pulls

    def stiffness(self, mask: np.ndarray) -> np.ndarray:
        """1 / (H_jj trace C), with the H_jj of `pull`."""
        shares = (
            diagonal * (np.square(free).sum(axis=(1, 2), keepdims=True) / LAMBDA + mask.shape[2])
            for _, free, _, diagonal in self._inverses(mask)
        )
        return 1 / np.concatenate(list(shares))

    def compensate_rows(
        self, groups: np.ndarray, weights: np.ndarray, mask: np.ndarray
    ) -> np.ndarray:
        """The exact solution for single rows, each of which belongs to the given block."""
        return Blocks(self._factor[groups]).compensate(weights[:, None], mask[:, None])[:, 0]

    def solve(self, steps: np.ndarray, mask: np.ndarray) -> Solution:
        """In whole steps. Blocks that are too stiff for plain rounding get error feedback."""
        after = np.rint(self.compensate(steps, mask)).astype(np.float32).astype(np.int64)
        delta, d = after - steps, np.zeros_like(steps)
        for groups, factor in self._chunks(np.flatnonzero(delta.any(axis=(1, 2)))):
            own = delta[groups].astype(np.float64)
            # By Cauchy-Schwarz this bounds every partial sum, so below 2^53 the products are exact.
            stretch = np.einsum("gjk,gjk->g", factor, factor) + LAMBDA
            bounds = np.linalg.norm(own, axis=(1, 2)) * stretch
            found = own @ factor @ factor.mT + LAMBDA * own
            residuals = np.square(found * ~mask[groups]).sum(axis=(1, 2))
            plain = (bounds < 2**52) & (residuals <= 0.99 * residual_bound(steps.shape[2]))
            d[groups[plain]] = found[plain]
            for group in groups[~plain]:
                solved = Curvature(self._factor[group]).solve(steps[group], mask[group])
                after[group], delta[group], d[group] = solved.after, solved.delta, solved.d
        return Solution(after, delta, d)

    def _inverses(self, mask: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """lambda H = I - solved free^T, and its diagonal."""
        for groups, factor in self._chunks(np.arange(len(mask))):
            free = factor * ~mask[groups].mT
            solved = free @ np.linalg.inv(_system(free))
            yield groups, free, solved, 1 - np.einsum("gjk,gjk->gj", solved, free)[:, None]

    def _chunks(self, groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = max(_CHUNK_ENTRIES // self._factor[0].size, 1)
        for start in range(0, len(groups), size):
            chosen = groups[start : start + size]
            yield chosen, self._factor[chosen].astype(np.float64)


def _system(free: np.ndarray) -> np.ndarray:
    return free.mT @ free + LAMBDA * np.eye(free.shape[2])
