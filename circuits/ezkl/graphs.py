"""The relation as three ONNX graphs, each for one tile of a tensor. None uses a look-up.

A norm is spread over tiles by a hidden *budget*: each tile takes its share from what the tile
before it left, and leaves bits, which cannot be negative. Place values (`twos`, `fours`) are public
inputs, since they are too large for constants.
"""

import math
from dataclasses import dataclass
from typing import Literal

import onnx

from .builder import Builder, Value
from .columns import Columns


@dataclass(frozen=True)
class Circuit:
    """A graph for tiles of groups x lines x columns, whose entries have this many digits.

    `bounds` proves a tile short and zero on a mask. `step` adds assembly and KKT stationarity.
    `curvature` adds a tile's share to v = C b, through which `step` checks that D = Delta C.
    """

    kind: Literal["bounds", "step", "curvature"]
    shape: tuple[int, int, int]
    digits: int = 0

    @property
    def name(self) -> str:
        """Tells it from every other circuit."""
        return f"{self.kind}-{'x'.join(map(str, self.shape))}-{self.digits}"

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each committed tensor's shape, in the order of the proof's first points."""
        groups, lines, columns = self.shape
        vector, budget, size = (
            (groups, columns, 1),
            (budget_bits(self.digits),),
            math.prod(self.shape),
        )
        shared = {"x": self.shape, "b": (columns, 1), "v": vector}
        if self.kind == "curvature":
            return shared | {"v_before": vector, "alpha": (groups * columns,)}
        bounds = {"x": self.shape, "keep": self.shape, "digits": (self.digits, size)}
        bounds |= {"norm_before": budget, "norm": budget}
        bounds |= {"alpha": (size,), "twos": budget, "fours": (self.digits,)}
        step = {"w": self.shape, "d": self.shape, "beta": (groups * lines,)}
        step |= {"residual_before": budget, "residual": budget}
        return bounds if self.kind == "bounds" else bounds | shared | step

    @property
    def cells(self) -> int:
        """About how many operations it has, which decide its time and memory."""
        each = {"bounds": 5 * self.digits + 5, "step": 5 * self.digits + 10, "curvature": 2}
        return each[self.kind] * math.prod(self.shape)

    def graph(self, columns: Columns) -> onnx.ModelProto:
        """Its output is zero throughout if the tile's equations hold."""
        builder = Builder(columns)
        given = {name: builder.committed(name, shape) for name, shape in self.inputs.items()}
        if self.kind == "curvature":
            _curvature(given)
        else:
            _bounds(given)
        if self.kind == "step":
            _stationarity(given)
        return builder.model(self.name)


def digit_count(bound: int) -> int:
    """Enough digits for any entry of a tensor whose squared norm is within `bound`."""
    return math.isqrt(bound).bit_length() // 2 + 1


def budget_bits(digits: int) -> int:
    """Enough bits for any bound that calls for this many digits."""
    return 4 * digits - 2


def _bounds(given: dict[str, Value]) -> None:
    """2 x + 1 has base-4 digits of -3, -1, 1 or 3, so x is an integer and its norm cannot wrap.

    The random vector alpha adds all entries' equations into one.
    """
    x, digits, alpha = given["x"], given["digits"], given["alpha"].reshape(1, -1)
    demand_zero, count = x.builder.demand_zero, digits.shape[0]
    ones = x.builder.constant([1] * alpha.shape[1])  # onnxruntime's ReduceSum does not wrap
    total, squares, mixed = alpha.dot(ones), digits * digits, alpha.dot(x)
    weighted, column = squares * alpha, alpha.reshape(-1, 1)
    fourths = (weighted.reshape(count, 1, -1) @ squares.reshape(count, -1, 1)).reshape(-1, 1)
    demand_zero(fourths - squares @ column * 10 + total * 9)  # (d^2 - 1) (d^2 - 9)
    demand_zero(given["fours"].dot(digits @ column) - mixed - total - mixed)
    demand_zero(mixed - alpha.dot(x * given["keep"]))
    _spend(given, "norm", x.dot(x))


def _stationarity(given: dict[str, Value]) -> None:
    """D b = Delta v for a random b shows that D = Delta C."""
    d, b, delta = given["d"], given["b"], given["x"] - given["w"]
    errors = (d.reshape(-1, b.shape[0]) @ b).reshape(-1) - (delta @ given["v"]).reshape(-1)
    d.builder.demand_zero(errors.dot(given["beta"]))
    _spend(given, "residual", (d * given["keep"]).dot(d))


def _curvature(given: dict[str, Value]) -> None:
    """x holds some lines of L^T. The first tile starts from the public lambda b."""
    x, v = given["x"], given["v"]
    groups, lines, columns = x.shape
    share = (x.reshape(-1, columns) @ given["b"]).reshape(groups, 1, lines) @ x
    x.builder.demand_zero((given["v_before"] + share.reshape(*v.shape) - v).dot(given["alpha"]))


def _spend(given: dict[str, Value], budget: str, amount: Value) -> None:
    before, left = given[f"{budget}_before"], given[budget]
    left.builder.demand_zero(left * left - left)
    left.builder.demand_zero(given["twos"].dot(before - left) - amount)
