"""The values of a plan's hidden tensors, in Python integers, worked out as they are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...circuits import relation
from ...circuits.ezkl.graphs import digit_count
from ...circuits.ezkl.plan import Hidden, Plan, Tile, bits_of, norm_bound
from ...circuits.mask import Mask


@dataclass
class Values:
    """Arrays are G x m x n, and G x n x r. An enrollment has no `before` and no `mask`."""

    plan: Plan
    weights: Sequence[np.ndarray]
    factors: Sequence[np.ndarray]
    before: Sequence[np.ndarray] = ()
    mask: Mask | None = None
    _budgets: dict[tuple[str, Tile], int] = field(default_factory=dict)

    def of(self, item: Hidden, b: np.ndarray | None = None) -> np.ndarray:
        """`b` is the challenge, of which only v has need."""
        tile = item.tile
        match item.role:
            case "x":
                return self._x(tile)
            case "w":
                return tile.of(self.before[tile.tensor]).astype(object)
            case "digits":
                count = digit_count(self._norm_bound(tile))
                shifted = self._x(tile).ravel() + 4**count // 2
                return np.stack([2 * (shifted >> 2 * k & 3) - 3 for k in range(count)])
            case "d":
                return self._d(tile)
            case "v":
                assert b is not None
                factor = self._factor(tile)[:, :, : tile.line + tile.shape[1]]
                return factor @ (b @ factor)[..., None] + relation.LAMBDA * b[:, None]
            case _:
                return bits_of(self.budget(item.role, tile), item.size)

    def budget(self, role: str, tile: Tile) -> int:
        """What is left of the `norm` or `residual` bound after a tile. It must not be negative."""
        if (role, tile) not in self._budgets:
            size = self.plan.tensors[tile.tensor].size
            left = self._norm_bound(tile) if role == "norm" else relation.residual_bound(size)
            for each in self.plan.tiles[tile.matrix][tile.tensor]:
                spent = self._x(each) if role == "norm" else self._free_d(each)
                self._budgets[role, each] = left = left - (spent * spent).sum()
        return self._budgets[role, tile]

    def _norm_bound(self, tile: Tile) -> int:
        return norm_bound(self.plan.tensors[tile.tensor], tile.matrix, enrolling=self.mask is None)

    def _x(self, tile: Tile) -> np.ndarray:
        if tile.matrix == "factor":
            return tile.of(self.factors[tile.tensor].transpose(0, 2, 1)).astype(object)
        return tile.of(self.weights[tile.tensor]).astype(object)

    def _factor(self, tile: Tile) -> np.ndarray:
        """All of L for a tile's groups."""
        factor = self.factors[tile.tensor]
        whole = Tile(tile.tensor, "factor", tile.group, 0, (tile.shape[0], *factor.shape[1:]))
        return whole.of(factor).astype(object)

    def _d(self, tile: Tile) -> np.ndarray:
        delta = self._x(tile) - tile.of(self.before[tile.tensor]).astype(object)
        return relation.curved(delta, self._factor(tile))

    def _free_d(self, tile: Tile) -> np.ndarray:
        assert self.mask is not None
        return self._d(tile)[tile.of(~self.mask.view(tile.tensor))]
