"""Whole proofs: commit to each part and prove it, on all cores, then join the parts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from py_arkworks_bls12381 import G1Point

from ...circuits.errors import Check, require
from ...circuits.mask import Mask
from ...circuits.progress import track
from ...circuits.records import Certificate, Enrollment, Tensor
from ...circuits.sumcheck.field import SCALAR_BYTES, P, decode_scalars, encode_scalars
from ...circuits.sumcheck.group import WIDTHS, encode_points
from ...circuits.sumcheck.layout import Block
from ...circuits.sumcheck.plan import Part, Plan, enrollment_plan, step_plan
from ...verifier.sumcheck import Commitments
from ..parallel import in_order
from ..step import Step
from ..witness import Witness
from .arguments import Committed
from .commit import commit_rows
from .join import prove_join
from .part import Outcome, Update, prove_part
from .writer import Writer

_PART_BITS = 21


@dataclass(frozen=True)
class _Proved:
    rows: bytes
    blinds: list[int]
    outcome: Outcome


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

    def prove(part: Part) -> _Proved:
        tensor, is_factor = divmod(part.matrix, 2)
        where = part.block.where
        values = factors(tensor)[where].astype(np.int64) if is_factor else weights(tensor, where)
        points, blinds = commit_rows(part.block.arrange(values), plan.width)
        rows = encode_points(points)
        proof = Writer(plan.part_transcript(part, rows, None))
        return _Proved(rows, blinds, prove_part(proof, part, values, blinds, None))

    body, blinds = _assemble(plan, in_order(prove, plan.parts))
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

    def prove(part: Part) -> _Proved:
        assert part.factor is not None
        tensor, block, own_mask = part.matrix, part.block, part.mask(mask)
        solved = step.solve(tensor, block.where, own_mask)
        delta_rows = block.arrange(solved.delta)
        points, fresh = commit_rows(delta_rows, plan.width)
        old = zip(before.weights[tensor][block.rows], points, strict=True)
        rows = encode_points(a + b for a, b in old)
        blinds = [(a + b) % P for a, b in zip(old_blinds[tensor][block.rows], fresh, strict=True)]
        factor = step.factor(tensor)
        update = Update(
            own_mask,
            solved.delta,
            solved.d,
            factor[block.where[0]],
            Committed(block, delta_rows, fresh),
            Committed.of(
                part.factor, factor[part.factor.where], factor_blinds[tensor][part.factor.rows]
            ),
        )
        proof = Writer(plan.part_transcript(part, rows, own_mask))
        return _Proved(rows, blinds, prove_part(proof, part, solved.after, blinds, update))

    body, blinds = _assemble(plan, in_order(prove, plan.parts))
    return body, Witness(b"".join(blinds), witness.factors)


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
