"""Which proofs a record holds, and what each is about. It all follows from the enrollment."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from .. import relation
from ..envelope import Header
from ..errors import Check, require
from ..mask import Mask
from ..records import Certificate, Enrollment, Tensor
from .columns import MAX_PROOFS, Columns, R
from .graphs import Circuit, digit_count
from .srs import CEREMONY_SHA256

TILE = 4096  # weights; a tile of L, whose entries are shorter, has twice as many
MAX_CELLS = 2**28  # in one record's proofs: about six hours of one core
MAX_TILES = 4096
MAX_CIRCUITS = 64  # each costs a verifier a key
_TOO_LARGE = "the editable tensors are too large for the ezkl backend"

Matrix = Literal["weights", "factor"]  # the factor is committed as L^T, G x r x n
Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Tile:
    """A box of whole lines. Those at a matrix's edges are filled up with zeros."""

    tensor: int
    matrix: Matrix
    group: int
    line: int
    shape: Shape

    def of(self, values: np.ndarray) -> np.ndarray:
        """This box of a whole matrix."""
        box = values[self.group :, self.line :][: self.shape[0], : self.shape[1]]
        filled = np.zeros(self.shape, values.dtype)
        filled[: box.shape[0], : box.shape[1]] = box
        return filled


class Hidden(NamedTuple):
    """A tensor in salted columns. Its role is its input's name in the circuit that makes it."""

    role: str
    tile: Tile
    size: int


class Public(NamedTuple):
    """A tensor that the verifier commits to itself."""

    role: str
    shape: tuple[int, ...]
    about: Tile | int | None = None  # the tile whose mask it is, or the bound whose bits it is

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Statement:
    """One proof: a circuit, and its inputs in order."""

    circuit: Circuit
    inputs: tuple[Hidden | Public, ...]


class Plan:
    """An enrollment's proofs or, given a certificate's header, that step's."""

    def __init__(self, enrollment: Enrollment, certificate: Certificate | None = None) -> None:
        given = enrollment.parameters
        named = list(given) == ["logrows", "tile"]
        valid = named and given["logrows"] in CEREMONY_SHA256 and 1 <= given["tile"] <= TILE
        require(valid, Check.FORMAT, "the enrollment's proof parameters are not valid")
        self.tensors, self.columns = enrollment.tensors, Columns(given["logrows"])
        self.header: Header = certificate or enrollment
        self._entries, self._count = given["tile"], 0
        self.tiles = {
            matrix: [self._cut(index, matrix) for index in range(len(self.tensors))]
            for matrix in ("weights", "factor")
        }
        self.enrolling = [s for t in range(len(self.tensors)) for s in self._enrollment(t)]
        self.stepping = [s for t in range(len(self.tensors)) for s in self._step(t)]
        self.statements = self.enrolling if certificate is None else self.stepping
        for statements in (self.enrolling, self.stepping):
            small = sum(self.cells(s.circuit) for s in statements) <= MAX_CELLS
            few = len({s.circuit for s in statements}) <= MAX_CIRCUITS
            require(small and few, Check.LIMITS, _TOO_LARGE)

    def cells(self, circuit: Circuit) -> int:
        """What it costs. Operations come in blocks of three for each row; inputs cost less."""
        rows = 2**self.columns.logrows
        inputs = sum(self.columns.count(math.prod(shape)) for shape in circuit.inputs.values())
        return 3 * rows * -(-circuit.cells // (3 * rows)) + inputs * rows // 5

    def longest_proof(self, circuit: Circuit) -> int:
        """Several times its length, which is about 650 bytes for each row's worth of cells."""
        return 4096 * ((self.cells(circuit) >> self.columns.logrows) + 8)

    def committed(self, matrix: Matrix, role: str = "x") -> list[Hidden]:
        """All tensors' weights, or all their factors."""
        return [_hidden(role, tile) for tiles in self.tiles[matrix] for tile in tiles]

    @cached_property
    def rounds(self) -> tuple[list[Hidden], list[Hidden]]:
        """What the record commits to before b is drawn, and what between b and alpha."""
        own, factors = self.committed("weights"), self.committed("factor")
        enrolling = self.statements is self.enrolling
        known = {*own, *factors, *self.committed("weights", "w")}
        used = dict.fromkeys(i for s in self.statements for i in s.inputs if isinstance(i, Hidden))
        hints = [item for item in used if item not in known]
        first = [*own, *(factors if enrolling else []), *(h for h in hints if h.role != "v")]
        return first, [hint for hint in hints if hint.role == "v"]

    def seed(self, label: str, sent: bytes) -> bytes:
        """What a challenge is expanded from: the header, and the body so far."""
        header = hashlib.sha256(self.header.encode()).digest()
        return hashlib.sha256(b"zkunlearn ezkl 1" + header + sent + label.encode()).digest()

    def public(self, item: Public, seeds: dict[str, bytes], mask: Mask | None) -> np.ndarray:
        """A public input's values. `seeds` has those of b, and of alpha and beta."""
        if isinstance(item.about, int):
            return bits_of(item.about, item.size)
        if isinstance(item.about, Tile):
            tile = item.about
            real = np.ones(matrix_shape(self.tensors[tile.tensor], tile.matrix), bool)
            return tile.of(real if mask is None else ~mask.view(tile.tensor)).astype(np.int64)
        if item.role == "v_before":
            b = challenge(seeds["b"], item.shape[1])
            return np.tile(relation.LAMBDA * b, item.shape[0]).reshape(item.shape)
        if base := {"twos": 2, "fours": 4}.get(item.role):
            return np.array([base**k for k in range(item.size)], object)
        return challenge(seeds["b" if item.role == "b" else "alpha"], item.size).reshape(item.shape)

    def _cut(self, index: int, matrix: Matrix) -> list[Tile]:
        """Both matrices' tiles hold the same groups, so that they can share v."""
        tensor, most = self.tensors[index], self._entries
        total, lines, columns = matrix_shape(tensor, matrix)
        require(columns <= TILE, Check.LIMITS, _TOO_LARGE)
        per_group = max(2 * tensor.view_shape[1], tensor.rank) * columns
        groups = _even_share(total, 2 * most // per_group)
        step = _even_share(lines, (2 * most if matrix == "factor" else most) // columns)
        pieces = -(-lines // step)
        self._count += pieces * -(-total // groups)
        hidden = matrix == "factor" or pieces < MAX_PROOFS  # v is in each proof of its groups
        require(hidden and self._count <= MAX_TILES, Check.LIMITS, _TOO_LARGE)
        return [
            Tile(index, matrix, group, line, (groups, step, columns))
            for group in range(0, total, groups)
            for line in range(0, lines, step)
        ]

    def _enrollment(self, index: int) -> Iterator[Statement]:
        for matrix in ("weights", "factor"):
            limit = norm_bound(self.tensors[index], matrix, enrolling=True)
            tiles = self.tiles[matrix][index]
            for before, tile in zip([None, *tiles], tiles, strict=False):
                circuit = Circuit("bounds", tile.shape, digit_count(limit))
                yield _statement(circuit, tile, norm_before=_budget(circuit, "norm", before, limit))

    def _step(self, index: int) -> Iterator[Statement]:
        tensor, sums = self.tensors[index], {}
        for tile in self.tiles["factor"][index]:
            circuit = Circuit("curvature", tile.shape)
            start = sums.get(tile.group, Public("v_before", circuit.inputs["v"]))
            yield _statement(circuit, tile, v_before=start)
            sums[tile.group] = Hidden("v", tile, start.size)
        limit, tiles = norm_bound(tensor, "weights", enrolling=False), self.tiles["weights"][index]
        for before, tile in zip([None, *tiles], tiles, strict=False):
            circuit = Circuit("step", tile.shape, digit_count(limit))
            yield _statement(
                circuit,
                tile,
                v=sums[tile.group],
                norm_before=_budget(circuit, "norm", before, limit),
                residual_before=_budget(
                    circuit, "residual", before, relation.residual_bound(tensor.size)
                ),
            )


def matrix_shape(tensor: Tensor, matrix: Matrix) -> Shape:
    """Groups, lines and columns."""
    groups, lines, columns = tensor.view_shape
    return groups, lines if matrix == "weights" else tensor.rank, columns


def norm_bound(tensor: Tensor, matrix: Matrix, *, enrolling: bool) -> int:
    """The most that a matrix's squared norm may be."""
    if matrix == "factor":
        return relation.factor_bound(*tensor.factor_shape[:2])
    return (relation.enrolled_bound if enrolling else relation.updated_bound)(tensor.size)


def challenge(seed: bytes, count: int) -> np.ndarray:
    """Field elements, as Python integers."""
    data = hashlib.shake_256(seed).digest(64 * count)
    values = [int.from_bytes(data[at : at + 64], "little") % R for at in range(0, len(data), 64)]
    return np.array(values, object)


def bits_of(budget: int, count: int) -> np.ndarray:
    """Lowest first."""
    return np.array([budget >> bit & 1 for bit in range(count)])


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal pieces, of at most `most` or else 1, that cover `total`."""
    return -(-total // -(-total // max(most, 1)))


def _hidden(role: str, tile: Tile) -> Hidden:
    return Hidden(role, tile, math.prod(tile.shape))


def _budget(circuit: Circuit, role: str, before: Tile | None, bound: int) -> Hidden | Public:
    if before is None:
        return Public("budget", circuit.inputs[role], bound)
    return Hidden(role, before, *circuit.inputs[role])


def _statement(circuit: Circuit, tile: Tile, **others: Hidden | Public) -> Statement:
    def source(role: str, shape: tuple[int, ...]) -> Hidden | Public:
        if role in ("keep", "alpha", "beta", "b", "twos", "fours"):
            return Public(role, shape, tile if role == "keep" else None)
        return others.get(role) or Hidden(role, tile, math.prod(shape))

    return Statement(circuit, tuple(source(*pair) for pair in circuit.inputs.items()))
