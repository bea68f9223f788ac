"""What a proof consists of. Every count and length follows from the enrollment's header."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice

import numpy as np

from .. import relation
from ..errors import Check, require
from ..mask import Mask
from ..records import Certificate, Enrollment, Tensor
from .field import P
from .group import POINT_BYTES, WIDTHS
from .layout import Block
from .transcript import Transcript

PART_BITS = range(9, 23)
MAX_PARTS = 2**16
MAX_VISITS = 256  # to rows of L, for each row of U
MAX_LINE_BITS = 14  # a part has at most 2^14 lines, which bounds the size of its projections

TRIALS = 320  # random projections; each lets a long entry through with probability at most 3/4
PROJECTION_BITS = 88
PROJECTION_BYTES = 12
SHORT_BITS = 90  # no entry that passes the projections reaches 2^90
SLACK_BITS = 128
FAN_IN = 16  # the join merges its claims whenever it holds this many


@dataclass(frozen=True)
class Matrix:
    """A committed tensor, and the bounds on its norms: |X|^2, and in a step the residual."""

    block: Block
    bounds: tuple[int, ...]


@dataclass(frozen=True)
class Part:
    """The unit of proving: a box of one matrix, with its own transcript."""

    index: int
    matrix: int
    block: Block
    factor: Block | None  # in a step, the box of L that holds this part's groups

    def mask(self, mask: Mask) -> np.ndarray:
        """This part's share of a mask."""
        _, lines, columns = mask.tensors[self.matrix].view_shape
        start = (self.block.first_group * lines + self.block.first_line) * columns
        return mask.span(self.matrix, start, self.block.size).reshape(self.block.shape)

    def factor_point(self, k: Sequence[int], j: Sequence[int], g: Sequence[int]) -> list[int]:
        """L(g, j, k) as a point of `factor`, which may hold other parts' groups too."""
        assert self.factor is not None
        offset = self.block.first_group - self.factor.first_group
        return [*k, *j, *g, *(offset >> bit & 1 for bit in range(len(g), self.factor.bits[0]))]


@dataclass(frozen=True)
class Plan:
    """One record's proof. Its body is every matrix's rows, each part's messages, and the join."""

    context: bytes  # the transcript's state that all parts and the join start from
    matrices: list[Matrix]
    parts: list[Part]

    @property
    def width(self) -> int:
        """The number of columns in a row."""
        return self.matrices[0].block.width

    def row_spans(self) -> list[slice]:
        """Where in the body each matrix's rows lie."""
        ends = list(accumulate(POINT_BYTES * matrix.block.row_count for matrix in self.matrices))
        return [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]

    def part_transcript(self, part: Part, rows: bytes, mask: np.ndarray | None) -> Transcript:
        """A part's transcript, before its first message."""
        transcript = Transcript(self.context)
        transcript.absorb_numbers("part", part.index, *part.block.shape)
        packed = b"" if mask is None else np.packbits(mask, bitorder="little").tobytes()
        transcript.absorb("mask", packed)
        transcript.absorb("rows", rows)
        return transcript

    def join_transcript(self) -> Transcript:
        """The join's transcript, before it takes in the parts."""
        transcript = Transcript(self.context)
        transcript.absorb_numbers("join", len(self.parts))
        return transcript

    def slack_block(self) -> Block:
        """The layout of the bits of (bound - norm), a line for each bound."""
        count = sum(len(matrix.bounds) for matrix in self.matrices)
        return Block.whole((1, count, SLACK_BITS), self.width)


def enrollment_plan(enrollment: Enrollment) -> Plan:
    """The proof that W and L are well formed. Tensor t has the matrices 2t (W) and 2t + 1 (L)."""
    width, part_bits = _parameters(enrollment)
    matrices = []
    for tensor in enrollment.tensors:
        weights, factor = (Block.whole(s, width) for s in (tensor.view_shape, tensor.factor_shape))
        matrices.append(Matrix(weights, (relation.enrolled_bound(tensor.size),)))
        matrices.append(Matrix(factor, (relation.factor_bound(*factor.shape[:2]),)))
    boxes = (
        (number, block, None)
        for number, matrix in enumerate(matrices)
        for block in matrix.block.cut(_part_variables(matrix.block, part_bits))
    )
    transcript = Transcript()
    transcript.absorb("enrollment", hashlib.sha256(enrollment.encode()).digest())
    return Plan(transcript.state, matrices, _numbered(boxes))


def step_plan(enrollment: Enrollment, certificate: Certificate) -> Plan:
    """The proof of one step. Tensor t has the matrix t (U)."""
    width, _ = _parameters(enrollment)
    matrices = [
        Matrix(
            Block.whole(tensor.view_shape, width),
            (relation.updated_bound(tensor.size), relation.residual_bound(tensor.size)),
        )
        for tensor in enrollment.tensors
    ]
    transcript = Transcript()
    transcript.absorb("certificate", hashlib.sha256(certificate.encode()).digest())
    return Plan(transcript.state, matrices, step_parts(enrollment))


def step_parts(enrollment: Enrollment) -> list[Part]:
    """The parts of every step. Each goes over its L, and that work must fit the proof's size."""
    width, part_bits = _parameters(enrollment)
    parts = _numbered(
        (number, block, factor)
        for number, tensor in enumerate(enrollment.tensors)
        for block, factor in _step_boxes(tensor, width, part_bits)
    )
    once = sum(Block.whole(tensor.factor_shape, width).row_count for tensor in enrollment.tensors)
    visits = sum(part.factor.row_count for part in parts if part.factor)
    allowed = once + MAX_VISITS * sum(part.block.row_count for part in parts)
    require(visits <= allowed, Check.LIMITS, "the parts are too small for their curvature")
    return parts


def check_no_wrap(tensor: Tensor) -> None:
    """Reject sizes at which an equation of norms could hold modulo p and fail over the integers."""
    blocks = (Block.whole(shape, 1) for shape in (tensor.view_shape, tensor.factor_shape))
    norm = 1 << (max(block.variables for block in blocks) + 2 * SHORT_BITS)
    stretch = relation.factor_bound(*tensor.factor_shape[:2]) + relation.LAMBDA
    residual = 4 * relation.updated_bound(tensor.size) * stretch**2
    fits = max(norm, residual) + 2**SLACK_BITS < P
    require(fits, Check.NO_WRAP, f"{tensor.name} is too large for the field")


def binary_point() -> tuple[list[int], int]:
    """A point r and a factor f, such that f * b(r) = sum_k 2^k b_k for any line of slack bits."""
    doublings = [2**2**bit for bit in range(SLACK_BITS.bit_length() - 1)]
    return [d * pow(1 + d, -1, P) % P for d in doublings], 2**SLACK_BITS - 1


def _parameters(enrollment: Enrollment) -> tuple[int, int]:
    given = enrollment.parameters
    named = list(given) == ["width", "part_bits"]
    valid = named and given["width"] in WIDTHS and given["part_bits"] in PART_BITS
    require(valid, Check.FORMAT, "the enrollment's proof parameters are not valid")
    return given["width"], given["part_bits"]


def _part_variables(block: Block, most: int) -> int:
    """Near `most`, but whole lines and whole rows, and no more than the tensor."""
    columns = block.bits[2]
    return min(block.variables, max(min(most, columns + MAX_LINE_BITS), columns, block.width_bits))


def _step_boxes(tensor: Tensor, width: int, part_bits: int) -> Iterator[tuple[Block, Block]]:
    weights, factor = Block.whole(tensor.view_shape, width), Block.whole(tensor.factor_shape, width)
    per_group, per_factor = sum(weights.bits[1:]), sum(factor.bits[1:])
    most = min(part_bits, per_group + max(part_bits - per_factor, 0))  # so that L's box fits too
    variables = _part_variables(weights, most)
    needed = per_factor + max(variables - per_group, 0)
    factors = factor.cut(min(factor.variables, max(needed, factor.width_bits)))
    holding = next(factors)
    for block in weights.cut(variables):
        if block.first_group >= holding.first_group + holding.shape[0]:
            holding = next(factors)
        yield block, holding


def _numbered(boxes: Iterator[tuple[int, Block, Block | None]]) -> list[Part]:
    parts = [Part(index, *box) for index, box in enumerate(islice(boxes, MAX_PARTS + 1))]
    require(len(parts) <= MAX_PARTS, Check.LIMITS, f"the proof has over {MAX_PARTS} parts")
    return parts
