"""Aggregate statistics that say how a model's predictions depend on its editable weights.

`enroll` measures them, and the guard of `unlearn` reads them. Calibration records are grouped by
the class that the model predicts. Only means and quantiles over a whole group are kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from ..circuits.errors import InputError
from ..circuits.records import Tensor

_CHUNK_ENTRIES = 2**20

# How a deletion of classes looks. Each figure is a share of a group's median margin that is lost.
_MOST_SPARED = 0.35  # by a class that stays
_LEAST_GAP = 0.4  # between the classes that stay and the deleted ones
_MOST_DELETED = 2.5  # by a deleted class, since a search stops soon after the class is gone


@dataclass(frozen=True)
class Sensitivity:
    """For each group of predictions, its margins and how the weights move them.

    A margin is the predicted class's score less the runner-up's. A group's mean gradient at
    tensor k, as a matrix with the tensor's first axis as its rows, is about
    `left[k][group].T @ right[k][group]`.
    """

    sizes: np.ndarray  # the number of records in each group
    margins: np.ndarray  # groups x evenly spaced quantiles
    left: Sequence[np.ndarray]  # for each tensor, groups x rank x rows
    right: Sequence[np.ndarray]  # for each tensor, groups x rank x columns

    def save(self, path: Path) -> None:
        """Write the statistics to a new file."""
        arrays = {"sizes": self.sizes, "margins": self.margins}
        for index, (left, right) in enumerate(zip(self.left, self.right, strict=True)):
            arrays |= {f"left-{index}": left, f"right-{index}": right}
        with path.open("xb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path, tensors: Sequence[Tensor]) -> Self:
        """Read the statistics of these tensors. Raises `InputError` if the file is damaged."""
        damaged = InputError(
            f"{path} is damaged; restore it, or delete it to let the guard use a coarser estimate"
        )
        try:
            with path.open("rb") as file:
                arrays = np.lib.npyio.NpzFile(file)
                left = [arrays[f"left-{index}"] for index in range(len(tensors))]
                right = [arrays[f"right-{index}"] for index in range(len(tensors))]
                loaded = cls(arrays["sizes"], arrays["margins"], left, right)
        except (BadZipFile, KeyError, ValueError, EOFError):
            raise damaged from None
        if not loaded._fits(tensors):
            raise damaged
        return loaded

    def changed_predictions(
        self,
        before: Callable[[int], np.ndarray],
        after: Callable[[int], np.ndarray],
        *,
        deletes_classes: bool = False,
    ) -> float:
        """Estimate the share of predictions that change between two sets of weights.

        The functions give a tensor in its stored shape. Each group's margins all move by the
        first-order change of their mean, and a prediction changes where its margin turns negative.
        If the step `deletes_classes`, the groups that it singles out are left out. Otherwise the
        worst-hit one of three or more is, since a mask of a fixed size may delete it.
        """
        shifts = np.zeros(len(self.sizes))
        for index in range(len(self.left)):
            shifts += self._shifts(index, before(index), after(index))
        quantiles = self.margins.shape[1]
        levels = (np.arange(quantiles) + 0.5) / quantiles
        changed = np.array(
            [
                np.interp(-shift, [0, *margins], [0, *levels], right=1) if shift < 0 else 0
                for shift, margins in zip(shifts, self.margins, strict=True)
            ]
        )
        counted = self.sizes.copy()
        medians = np.maximum(np.median(self.margins, axis=1), np.finfo(np.float32).tiny)
        if deletes_classes and (deleted := _deleted(-shifts / medians)).any():
            counted[deleted] = 0
        elif len(counted) > 2:
            counted[np.argmax(changed)] = 0
        return float(np.average(changed, weights=counted))

    def _shifts(self, index: int, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """How far the change of one tensor moves each group's mean margin."""
        left, right = self.left[index], self.right[index]
        groups, rank, columns = right.shape
        shifts, size = np.zeros(groups), max(_CHUNK_ENTRIES // columns, 1)
        for start in range(0, len(before), size):
            rows = slice(start, start + size)
            change = (after[rows] - before[rows]).reshape(-1, columns)
            moved = (right.reshape(-1, columns) @ change.T).reshape(groups, rank, -1)
            shifts += (moved * left[..., rows]).sum(axis=(1, 2))
        return shifts

    def _fits(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the arrays have the shapes that these tensors call for."""
        groups = self.sizes.size
        return self.margins.shape[:-1] == (groups,) and all(
            left.shape[::2] == (groups, tensor.shape[0])
            and right.shape == (*left.shape[:2], tensor.size // tensor.shape[0])
            for tensor, left, right in zip(tensors, self.left, self.right, strict=True)
        )


def _deleted(lost: np.ndarray) -> np.ndarray:
    """Which groups a step singles out, given the share of its margin that each one loses.

    A deletion holds some classes in place and takes the others just past their boundary. An
    accident tends to wear all of them down, or to throw some far past it.
    """
    ordered = np.sort(np.maximum(lost, 0))
    splits = (ordered[:-1] < _MOST_SPARED) & (np.diff(ordered) > _LEAST_GAP)
    if not splits.any() or ordered[-1] > _MOST_DELETED:
        return np.zeros(len(lost), bool)
    return lost > ordered[splits.argmax()]
