"""One unlearning step's solve, box by box, from the current weights into a file of new ones."""

import threading
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..circuits.errors import Check, require
from ..circuits.fixed_point import open_steps, to_weights
from ..circuits.records import FISHER_BLOCKS
from ..circuits.release import EditableFile
from .blocks import Blocks
from .solve import Curvature, Solution

WHOLE = slice(0, None), slice(0, None)


class Step:
    """Solves boxes of the editable tensors, from any thread. `target` starts as a copy."""

    def __init__(
        self,
        source: EditableFile,
        factor: Callable[[int], np.ndarray],
        target: Callable[[int], np.ndarray],
    ) -> None:
        self._factor = factor
        self._source = source
        self._target = target
        self._lock = threading.Lock()
        # A group's boxes come one after another, so few groups are in use at a time.
        self._recent = lru_cache(maxsize=2)(self._load)

    def factor(self, tensor: int) -> np.ndarray:
        """A tensor's L."""
        factor, described = self._factor(tensor), self._source.tensors[tensor]
        reason = f"the curvature of {described.name} has the wrong shape"
        require(factor.shape == described.factor_shape, Check.FORMAT, reason)
        return factor

    def solve(self, tensor: int, where: tuple[slice, slice], mask: np.ndarray) -> Solution:
        """Solve one box of a tensor's G x m x n view, and store its new weights."""
        described = self._source.tensors[tensor]
        steps = open_steps(self._source.view(tensor)[where], described.exponent)
        if described.curvature == FISHER_BLOCKS:
            solved = Blocks(self.factor(tensor)[where[0]]).solve(steps, mask)
        else:
            solved = self._solve_groups(tensor, where[0].start, np.ascontiguousarray(steps), mask)
        self._target(tensor)[where] = to_weights(solved.after, described.exponent)
        return solved

    def _solve_groups(
        self, tensor: int, first: int, steps: np.ndarray, mask: np.ndarray
    ) -> Solution:
        zeros = np.zeros(steps.shape[1:], np.int64)
        solved = [
            self._curvature(tensor, first + group).solve(steps[group], mask[group])
            if steps[group][mask[group]].any()
            else Solution(steps[group], zeros, zeros)
            for group in range(len(steps))
        ]
        after = _stacked([solution.after for solution in solved])
        return Solution(after, _stacked([s.delta for s in solved]), _stacked([s.d for s in solved]))

    def _curvature(self, tensor: int, group: int) -> Curvature:
        with self._lock:
            return self._recent(tensor, group)

    def _load(self, tensor: int, group: int) -> Curvature:
        return Curvature(self.factor(tensor)[group])


def _stacked(groups: list[np.ndarray]) -> np.ndarray:
    return groups[0][None] if len(groups) == 1 else np.stack(groups)
