"""One unlearning step's solve, box by box, from the current weights into a file of new ones."""

import threading
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..circuits.errors import Check, require
from ..circuits.fixed_point import open_steps, to_weights
from ..circuits.release import EditableFile
from .solve import Curvature, Solution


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
        exponent = self._source.tensors[tensor].exponent
        steps = np.ascontiguousarray(open_steps(self._source.view(tensor)[where], exponent))
        zeros = np.zeros(steps.shape[1:], np.int64)
        solved = [
            self._curvature(tensor, where[0].start + group).solve(steps[group], mask[group])
            if steps[group][mask[group]].any()
            else Solution(steps[group], zeros, zeros)
            for group in range(len(steps))
        ]
        after = _stacked([solution.after for solution in solved])
        self._target(tensor)[where] = to_weights(after, exponent)
        return Solution(after, _stacked([s.delta for s in solved]), _stacked([s.d for s in solved]))

    def _curvature(self, tensor: int, group: int) -> Curvature:
        with self._lock:
            return self._recent(tensor, group)

    def _load(self, tensor: int, group: int) -> Curvature:
        return Curvature(self.factor(tensor)[group])


def _stacked(groups: list[np.ndarray]) -> np.ndarray:
    return groups[0][None] if len(groups) == 1 else np.stack(groups)
