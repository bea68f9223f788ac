"""Whole proofs: commit to each part and prove it, on all cores, then join the parts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
from py_arkworks_bls12381 import G1Point

from ...circuits.errors import Check, require
from ...circuits.fixed_point import to_weights
from ...circuits.mask import Mask
from ...circuits.progress import track
from ...circuits.records import Certificate, Enrollment, Tensor
from ...circuits.sumcheck.field import SCALAR_BYTES, P, decode_scalars, encode_scalars
from ...circuits.sumcheck.group import WIDTHS, encode_points
from ...circuits.sumcheck.layout import Block
from ...circuits.sumcheck.plan import Part, Plan, enrollment_plan, step_plan
from ...verifier.sumcheck import Commitments
from ..cluster import elsewhere
from ..parallel import in_order
from ..step import Box, Step
from ..witness import Witness
from .arguments import Committed
from .commit import commit_rows
from .join import prove_join
from .part import Outcome, Update, prove_part
from .writer import Writer

_PART_BITS = 20


@dataclass(frozen=True)
class _Job:
    """A part, with all that its proof needs. It may go to another machine."""

    plan: Plan  # without its lists
    part: Part


@dataclass(frozen=True)
class _Proved:
    rows: bytes
    blinds: list[int]
    outcome: Outcome
    weights: np.ndarray | None = None  # a step's new ones


@dataclass(frozen=True)
class _Enrolling(_Job):
    values: np.ndarray

    def prove(self) -> _Proved:
        block, values = self.part.block, self.values.astype(np.int64, copy=False)
        points, blinds = commit_rows(block.arrange(values), block.width)
        rows = encode_points(points)
        proof = Writer(self.plan.part_transcript(self.part, rows, None))
        return _Proved(rows, blinds, prove_part(proof, self.part, values, blinds, None))


@dataclass(frozen=True)
class _Stepping(_Job):
    box: Box
    old_rows: list[bytes]  # as x and y
    old_blinds: list[int]
    factor: np.ndarray  # the box of L that holds this part's groups
    factor_blinds: list[int]

    def prove(self) -> _Proved:
        part, block, solved = self.part, self.part.block, self.box.solve()
        assert part.factor is not None
        points, fresh = commit_rows(block.arrange(solved.delta), block.width)
        old = zip(map(G1Point.from_xy_bytes_unchecked_le, self.old_rows), points, strict=True)
        rows = encode_points(a + b for a, b in old)
        blinds = [(a + b) % P for a, b in zip(self.old_blinds, fresh, strict=True)]
        committed = (
            Committed(block, solved.delta, fresh),
            Committed(part.factor, self.factor, self.factor_blinds),
        )
        update = Update(self.box.mask, solved.delta, solved.d, self.box.factor, *committed)
        proof = Writer(self.plan.part_transcript(part, rows, self.box.mask))
        outcome = prove_part(proof, part, solved.after, blinds, update)
        return _Proved(rows, blinds, outcome, to_weights(solved.after, self.box.tensor.exponent))


def parameters_for(tensors: Sequence[Tensor]) -> dict[str, int]:
    """A proof has a point for each row and a scalar for each column, so balance the two."""

    def cost(width: int) -> int:
        shapes = (shape for t in tensors for shape in (t.view_shape, t.factor_shape))
        return width + 2 * sum(Block.whole(shape, width).row_count for shape in shapes)

    return {"width": min(WIDTHS, key=cost), "part_bits": _PART_BITS}


def prove_enrollment(
    enrollment: Enrollment,
    weights: Callable[[int, tuple[slice, slice]], np.ndarray],
    factors: Callable[[int], np.ndarray],
) -> tuple[bytes, Witness]:
    """An enrollment's body. The functions give a box of a tensor's steps, and its whole L."""
    plan = enrollment_plan(enrollment)

    def job(part: Part) -> _Enrolling:
        tensor, is_factor = divmod(part.matrix, 2)
        where = part.block.where
        return _Enrolling(
            _bare(plan), part, factors(tensor)[where] if is_factor else weights(tensor, where)
        )

    body, blinds = _assemble(plan, elsewhere(_Enrolling.prove, map(job, plan.parts), in_order))
    return body, Witness(b"".join(blinds[::2]), b"".join(blinds[1::2]))


def prove_step(
    enrollment: Enrollment,
    certificate: Certificate,
    before: Commitments,
    witness: Witness,
    step: Step,
    mask: Mask,
) -> tuple[bytes, Witness]:
    """A certificate's body. `step` solves each part just before it is proved."""
    plan = step_plan(enrollment, certificate)
    old_blinds = _by_tensor(witness.weights, before.weights)
    factor_blinds = _by_tensor(witness.factors, before.factors)

    def job(part: Part) -> _Stepping:
        assert part.factor is not None
        tensor, block = part.matrix, part.block
        return _Stepping(
            _bare(plan),
            part,
            step.box(tensor, block.where, part.mask(mask)),
            [point.to_xy_bytes_le() for point in before.weights[tensor][block.rows]],
            old_blinds[tensor][block.rows],
            step.factor(tensor)[part.factor.where],
            factor_blinds[tensor][part.factor.rows],
        )

    def stored() -> Iterator[_Proved]:
        proved = elsewhere(_Stepping.prove, map(job, plan.parts), in_order)
        for part, item in zip(plan.parts, proved, strict=True):
            assert item.weights is not None
            step.store(part.matrix, part.block.where, item.weights)
            yield replace(item, weights=None)

    body, blinds = _assemble(plan, stored())
    return body, Witness(b"".join(blinds), witness.factors)


def _bare(plan: Plan) -> Plan:
    return Plan(plan.context, [], [])


def _by_tensor(blinds: bytes, rows: list[list[G1Point]]) -> list[list[int]]:
    whole = len(blinds) == SCALAR_BYTES * sum(map(len, rows))
    require(whole, Check.FORMAT, "the blinds do not match the commitments")
    values = decode_scalars(blinds)
    return [values[a:b] for a, b in pairwise(accumulate(map(len, rows), initial=0))]


def _assemble(plan: Plan, proved: Iterable[_Proved]) -> tuple[bytes, list[bytes]]:
    """The body, and each matrix's blinds."""
    rows: list[bytes] = []
    blinds: list[list[int]] = [[] for _ in plan.matrices]

    def outcomes() -> Iterator[Outcome]:
        for part, item in zip(plan.parts, track(proved, "Proving", len(plan.parts)), strict=True):
            rows.append(item.rows)
            blinds[part.matrix] += item.blinds
            yield item.outcome

    messages = prove_join(plan, outcomes())
    return b"".join([*rows, messages]), [encode_scalars(matrix) for matrix in blinds]
