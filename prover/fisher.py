"""A block-diagonal empirical Fisher matrix of bounded rank, from gradients that stream to disk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..circuits.errors import InputError, NotFinite
from ..circuits.records import MAX_INPUTS
from ..circuits.relation import CURVATURE_RATIO, LAMBDA
from .parallel import in_order

BLOCK_SIZE = 256
DAMPING = 1.0  # lambda over a block's mean eigenvalue

_DEFAULT_ENTRIES = 2**28  # of all factors together: 1 GiB
_LEAST_FRESH_ROWS = 32
_CHUNK_ENTRIES = 2**21


@dataclass(frozen=True)
class Fisher:
    """The settings of `fisher-blocks`. Without `rank`, it is what keeps the factors in 1 GiB."""

    block_size: int = BLOCK_SIZE
    rank: int | None = None
    damping: float = DAMPING

    def __post_init__(self) -> None:
        if not 1 <= self.block_size <= MAX_INPUTS:
            raise InputError(f"--block-size must be from 1 to {MAX_INPUTS:,}")
        if self.rank is not None and self.rank < 1:
            raise InputError("--rank must be at least 1")
        if not 1 / CURVATURE_RATIO <= self.damping < np.inf:
            raise InputError(f"--damping must be at least {1 / CURVATURE_RATIO}")

    def factor_shape(self, size: int, total: int, records: int) -> tuple[int, int, int]:
        """G, n and r, for a tensor with `size` of all `total` weights. Blocks must divide it."""
        block = max(n for n in range(1, self.block_size + 1) if size % n == 0)
        return (
            size // block,
            block,
            min(self.rank or max(_DEFAULT_ENTRIES // total, 1), block, records),
        )


class Sketch:
    """A file of rows whose second moment, block by block, stands for that of all rows so far.

    Whenever it is full, each block keeps only its r strongest directions. That loses nothing while
    r is at least the block's width or the number of gradients.
    """

    def __init__(self, path: Path, shape: tuple[int, int, int], damping: float) -> None:
        self._path, self._shape, self._damping, self._rows = path, shape, damping, 0
        path.touch(0o600, exist_ok=False)

    def add(self, gradient: np.ndarray) -> None:
        """Take in one record's gradient, in the order in which the tensor is stored."""
        if not np.isfinite(gradient).all():
            raise NotFinite("a record's gradient is NaN or infinite; check the model and the data")
        with self._path.open("r+b") as file:
            file.seek(4 * gradient.size * self._rows)
            file.write(gradient.astype(np.float32, copy=False).tobytes())
        self._rows += 1
        if self._rows >= self._shape[2] + max(self._shape[2], _LEAST_FRESH_ROWS):
            self._shrink()

    def save(
        self, path: Path, convert: Callable[[np.ndarray], np.ndarray], kind: type
    ) -> tuple[int, int, int]:
        """Write L as an .npy, scaled for the damping and then converted. This ends the sketch."""
        self._shrink()
        np.lib.format.open_memmap(path, "w+", kind, self._shape)

        def write(span: slice) -> None:
            factor = self._map()[:, span].transpose(1, 2, 0).astype(np.float64)
            traces = np.einsum("gjk,gjk->g", factor, factor)[:, None, None]
            wanted = LAMBDA * self._shape[1] / self._damping
            scaled = factor * np.sqrt(wanted / np.where(traces > 0, traces, np.inf))
            np.load(path, mmap_mode="r+")[span, :, : self._rows] = convert(scaled)

        list(in_order(write, self._spans()))
        self._path.unlink()
        return self._shape

    def _shrink(self) -> None:
        _, width, rank = self._shape

        def shrink(span: slice) -> None:
            stored = self._map()
            rows = stored[:, span].transpose(1, 0, 2).astype(np.float64)
            if self._rows <= width:
                strongest = np.linalg.eigh(rows @ rows.mT)[1][..., -rank:].mT @ rows
            else:
                values, vectors = np.linalg.eigh(rows.mT @ rows)
                strongest = (vectors * np.sqrt(values.clip(0))[:, None])[..., -rank:].mT
            stored[:rank, span] = strongest.transpose(1, 0, 2)

        if self._rows > rank:
            list(in_order(shrink, self._spans()))
            self._rows = rank

    def _map(self) -> np.ndarray:
        """Mapped anew for each chunk, so that the pages do not stay in this process's memory."""
        return np.memmap(self._path, np.float32, "r+", shape=(self._rows, *self._shape[:2]))

    def _spans(self) -> Iterator[slice]:
        size = max(_CHUNK_ENTRIES // (self._rows * self._shape[1]), 1)
        return (slice(start, start + size) for start in range(0, self._shape[0], size))
