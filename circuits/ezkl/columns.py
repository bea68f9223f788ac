"""What ezkl commits to: columns of BN254 scalars, each ending in salts."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

R = 0x30644E72E131A029B85045B68181585D2833E84879B9709143E1F593F0000001
POINT_BYTES = 64
SCALAR_BYTES = 32

# ezkl's commitments do not hide. Each gives away one combination of its column's salts, and each
# proof about the column another.
SALTS = 128
MAX_PROOFS = SALTS - 1
MAX_STEPS = MAX_PROOFS - 1  # the curvature is in one proof at enrollment, and in one for each step


@dataclass(frozen=True)
class Columns:
    """The columns of circuits with 2^logrows rows. A commitment holds for one such size."""

    logrows: int

    @property
    def entries(self) -> int:
        """How many a column holds. ezkl keeps eight rows for itself."""
        return 2**self.logrows - 8 - SALTS

    def count(self, size: int) -> int:
        """How many columns hold this many entries."""
        return -(-size // self.entries)

    def fresh_salts(self, size: int) -> list[int]:
        """The salts of `size` entries, from the operating system."""
        return [secrets.randbelow(R) for _ in range(SALTS * self.count(size))]

    def cut(self, values: np.ndarray, salts: Sequence[int] = ()) -> list[list[int]]:
        """An array's columns. Public values have zeros for salts."""
        flat, length = values.ravel().tolist(), self.entries
        salts = salts or [0] * (SALTS * self.count(len(flat)))
        return [
            [*flat[k * length : (k + 1) * length], *salts[k * SALTS : (k + 1) * SALTS]]
            for k in range(self.count(len(flat)))
        ]


def as_hex(values: Iterable[int]) -> list[str]:
    """The one form in which ezkl takes numbers without passing them through a float."""
    return [(value % R).to_bytes(SCALAR_BYTES, "little").hex() for value in values]
