"""The operator's edit, made in floating point on a model in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...prover.parallel import in_order
from ..curvatures import Compensator
from ..layers import Editable

Places = Sequence[np.ndarray]  # for each tensor, sorted indexes into its flattened view


@dataclass
class Layer:
    """One editable tensor as G x m x n: its weights now, and which of them are zeroed.

    `curvature` makes the edit, and `guide` plans it. On a copy they come from different records,
    so that a mask cannot work through one sample's chance errors, which the operator's lacks.
    """

    editable: Editable
    curvature: Compensator
    guide: Compensator
    weights: np.ndarray
    zeroed: np.ndarray

    def moves(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these weights: its row, and how the row moves if it alone is zeroed too."""
        rows, columns = np.divmod(places, self.weights.shape[2])
        before, mask = _rows(self.weights)[rows], _rows(self.zeroed)[rows]
        mask[np.arange(len(rows)), columns] = True
        after = self.guide.compensate_rows(rows // self.weights.shape[1], before, mask)
        return rows, (after - before).astype(np.float32)

    def zero(self, places: np.ndarray) -> None:
        """Zero these weights, and compensate. Edits in turn end where one joint edit does."""
        if len(rows := np.unique(places // self.weights.shape[2])):
            self.zeroed.ravel()[places] = True
            weights, groups = _rows(self.weights), rows // self.weights.shape[1]
            mask = _rows(self.zeroed)[rows]
            weights[rows] = self.curvature.compensate_rows(groups, weights[rows], mask)
            self.editable.assign(self.weights)


class Simulation:
    """A mask that grows, and the model as the operator would release it for that mask."""

    def __init__(
        self,
        editables: Sequence[Editable],
        curvatures: Sequence[Compensator],
        guides: Sequence[Compensator] | None = None,
    ) -> None:
        self.editables, self.layers = editables, []
        for editable, own, guide in zip(editables, curvatures, guides or curvatures, strict=True):
            weights = np.array(editable.view(editable.weight), order="C")
            self.layers.append(Layer(editable, own, guide, weights, np.zeros(weights.shape, bool)))

    @property
    def size(self) -> int:
        """The number of editable weights."""
        return sum(layer.weights.size for layer in self.layers)

    @property
    def free(self) -> int:
        """The number of them that are not zeroed."""
        return self.size - sum(int(np.count_nonzero(layer.zeroed)) for layer in self.layers)

    def masks(self) -> list[np.ndarray]:
        """For each tensor, a copy of what is zeroed."""
        return [layer.zeroed.copy() for layer in self.layers]

    def zero(self, places: Places) -> None:
        """Add these weights to the mask, and edit the model."""
        list(in_order(lambda k: self.layers[k].zero(places[k]), range(len(self.layers))))

    def apply(self, masks: Sequence[np.ndarray]) -> None:
        """The same, from a boolean view of each tensor."""
        pairs = zip(masks, self.layers, strict=True)
        self.zero([np.flatnonzero(mask & ~layer.zeroed) for mask, layer in pairs])

    def places(self, flat: np.ndarray) -> Places:
        """Divide indexes that count through all tensors among the tensors."""
        ends, flat = np.cumsum([layer.weights.size for layer in self.layers]), np.sort(flat)
        pieces = np.split(flat, np.searchsorted(flat, ends[:-1]))
        return [piece - start for piece, start in zip(pieces, [0, *ends[:-1]], strict=True)]


def _rows(view: np.ndarray) -> np.ndarray:
    return view.reshape(-1, view.shape[2])
