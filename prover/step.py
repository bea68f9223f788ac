"""One unlearning step's solve, box by box, from the current weights into a file of new ones."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..circuits.errors import Check, require
from ..circuits.fixed_point import open_steps, to_weights
from ..circuits.records import FISHER_BLOCKS, Tensor
from ..circuits.release import EditableFile
from .blocks import Blocks
from .solve import Curvature, Solution

WHOLE = slice(0, None), slice(0, None)


class _Shared:
    """The curvature of one group, for its boxes. Another machine works it out anew."""

    def __init__(self) -> None:
        self._lock, self._curvature = threading.Lock(), None

    def of(self, factor: np.ndarray) -> Curvature:
        with self._lock:
            self._curvature = self._curvature or Curvature(factor).prepared()
            return self._curvature

    def __reduce__(self) -> Any:
        return _Shared, ()


@dataclass(frozen=True)
class Box:
    """All that is needed to solve a box of a tensor's G x m x n view, in any thread or process."""

    tensor: Tensor
    weights: np.ndarray
    mask: np.ndarray
    factor: np.ndarray  # of its groups
    shared: _Shared

    def solve(self) -> Solution:
        """In whole steps."""
        steps = np.ascontiguousarray(open_steps(self.weights, self.tensor.exponent))
        if self.tensor.curvature == FISHER_BLOCKS:
            return Blocks(self.factor).solve(steps, self.mask)
        solved = Solution(steps, np.zeros(steps.shape, np.int64), np.zeros(steps.shape, np.int64))
        for group, (own, mask) in enumerate(zip(steps, self.mask, strict=True)):
            if own[mask].any():
                curvature = (self.shared.of if len(steps) == 1 else Curvature)(self.factor[group])
                curvature.solve_in_place(own, mask, solved.delta[group], solved.d[group])
        return solved


class Step:
    """Hands out boxes, and stores their new weights. `target` starts as a copy of `source`."""

    def __init__(
        self,
        source: EditableFile,
        factor: Callable[[int], np.ndarray],
        target: Callable[[int], np.ndarray],
    ) -> None:
        self._factor = factor
        self._source = source
        self._target = target
        self._latest = (-1, -1), _Shared()  # a group's boxes come one after another

    def factor(self, tensor: int) -> np.ndarray:
        """A tensor's L."""
        factor, described = self._factor(tensor), self._source.tensors[tensor]
        reason = f"the curvature of {described.name} has the wrong shape"
        require(factor.shape == described.factor_shape, Check.FORMAT, reason)
        return factor

    def box(self, tensor: int, where: tuple[slice, slice], mask: np.ndarray) -> Box:
        """The arrays are mapped, and not yet read."""
        if self._latest[0] != (group := (tensor, where[0].start)):
            self._latest = group, _Shared()
        weights, factor = self._source.view(tensor)[where], self.factor(tensor)[where[0]]
        return Box(self._source.tensors[tensor], weights, mask, factor, self._latest[1])

    def store(self, tensor: int, where: tuple[slice, slice], weights: np.ndarray) -> None:
        """A box's new weights."""
        self._target(tensor)[where] = weights

    def solve(self, tensor: int, mask: np.ndarray) -> Solution:
        """Solve and store a whole tensor."""
        solved = (box := self.box(tensor, WHOLE, mask)).solve()
        self.store(tensor, WHOLE, to_weights(solved.after, box.tensor.exponent))
        return solved
