"""Where a tensor's entries lie in its row commitments.

Each axis is padded to a power of two, in index space only, and the result is flattened. The low
bits of an index choose a column and the high bits a row. Rows of nothing but padding are left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from .field import eq_table

Shape = tuple[int, int, int]


def bits_for(size: int) -> int:
    """How many bits index an axis of this size."""
    return (size - 1).bit_length()


@dataclass(frozen=True)
class Block:
    """A tensor of groups x lines x columns, or an aligned box of one that fills whole rows."""

    shape: Shape  # without the padding
    bits: Shape  # of the index along each axis
    width: int
    first_group: int = 0
    first_line: int = 0
    first_row: int = 0  # among the whole tensor's stored rows

    @classmethod
    def whole(cls, shape: Shape, width: int) -> Self:
        """A whole tensor."""
        return cls(shape, (bits_for(shape[0]), bits_for(shape[1]), bits_for(shape[2])), width)

    @property
    def size(self) -> int:
        """The number of real entries."""
        return prod(self.shape)

    @property
    def variables(self) -> int:
        """The number of bits in a padded index."""
        return sum(self.bits)

    @property
    def width_bits(self) -> int:
        """The number of bits that choose a column of a commitment's row."""
        return bits_for(self.width)

    @property
    def where(self) -> tuple[slice, slice]:
        """Selects this block from the whole tensor."""
        group, line = self.first_group, self.first_line
        return slice(group, group + self.shape[0]), slice(line, line + self.shape[1])

    @property
    def row_count(self) -> int:
        """The number of stored rows."""
        steps = self._row_steps()
        return prod(-(-size // step) for size, step in zip(self.shape, steps, strict=True))

    @property
    def rows(self) -> slice:
        """Selects this block's rows from the whole tensor's stored rows."""
        return slice(self.first_row, self.first_row + self.row_count)

    @cached_property
    def row_ids(self) -> np.ndarray:
        """The padded index of each stored row: those whose first entry is real."""
        return self._indexes(self._row_steps()) >> self.width_bits

    def line_ids(self) -> np.ndarray:
        """The padded (group, line) index of each real line."""
        return self._indexes((1, 1, self.shape[2])) >> self.bits[2]

    def cut(self, variables: int) -> Iterator["Block"]:
        """A whole tensor's boxes of 2^variables entries, less those that are all padding."""
        line_bits = min(variables - self.bits[2], self.bits[1])
        bits = (variables - self.bits[2] - line_bits, line_bits, self.bits[2])
        groups, lines, columns = self.shape
        row = 0
        for group in range(0, groups, 1 << bits[0]):
            for line in range(0, lines, 1 << bits[1]):
                shape = min(1 << bits[0], groups - group), min(1 << bits[1], lines - line), columns
                block = Block(shape, bits, self.width, group, line, row)
                row += block.row_count
                yield block

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """The block's entries as its stored rows. Columns past the padded size are left off."""
        steps = self._row_steps()
        counts = [-(-size // step) for size, step in zip(self.shape, steps, strict=True)]
        narrow = values.min() > -(2**31) and values.max() < 2**31
        shape = [count * step for count, step in zip(counts, steps, strict=True)]
        filled = np.zeros(shape, np.int32 if narrow else np.int64)
        filled[: self.shape[0], : self.shape[1], : self.shape[2]] = values.reshape(self.shape)
        return filled.reshape(prod(counts), prod(steps))

    def row_weights(self, point: Sequence[int], factor: int = 1) -> list[int]:
        """What each stored row counts for in `factor` times an evaluation at `point`."""
        assert len(point) == self.variables
        table = eq_table(point[self.width_bits :], factor)
        return [table[row] for row in self.row_ids.tolist()]

    def column_point(self, point: Sequence[int]) -> list[int]:
        """Where the weighted rows' sum is evaluated."""
        return [*point[: self.width_bits], *[0] * (self.width_bits - len(point))]

    def _row_steps(self) -> Shape:
        """How far one row reaches along each axis."""
        columns = min(self.bits[2], self.width_bits)
        lines = min(self.bits[1], self.width_bits - columns)
        groups = min(self.bits[0], self.width_bits - columns - lines)
        return 1 << groups, 1 << lines, 1 << columns

    def _indexes(self, steps: Shape) -> np.ndarray:
        g, i, j = np.ix_(*(np.arange(0, n, k) for n, k in zip(self.shape, steps, strict=True)))
        return ((((g << self.bits[1]) + i) << self.bits[2]) + j).ravel()
