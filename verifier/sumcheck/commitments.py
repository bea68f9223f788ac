"""Checks the commitments in a record's body."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

from py_arkworks_bls12381 import G1Point

from ...circuits.envelope import Cursor, Record
from ...circuits.errors import Check, require
from ...circuits.fixed_point import open_steps
from ...circuits.mask import Mask
from ...circuits.progress import track
from ...circuits.records import Certificate, Enrollment
from ...circuits.release import EditableFile
from ...circuits.sumcheck.field import SCALAR_BYTES, combine_rows, decode_scalars, dot
from ...circuits.sumcheck.group import POINT_BYTES, decode_points, generators, multiexp
from ...circuits.sumcheck.plan import (
    Part,
    Plan,
    check_no_wrap,
    enrollment_plan,
    step_parts,
    step_plan,
)
from .equations import Equations
from .join import check_join
from .part import Update, check_part
from .reader import Reader


@dataclass(frozen=True)
class Commitments:
    """For each tensor, the rows of its current weights and of its curvature factor."""

    weights: list[list[G1Point]]
    factors: list[list[G1Point]]


def check_enrollment(record: Record[Enrollment]) -> None:
    """W and L are short integers, zero on the padding, and within their norm bounds."""
    for tensor in record.header.tensors:
        check_no_wrap(tensor)
    step_parts(record.header)  # an enrollment whose steps would be past the limits is of no use
    plan = enrollment_plan(record.header)
    _check_proof(plan, record.body, Equations(plan.width), lambda _: None)


def check_step(
    enrollment: Enrollment, record: Record[Certificate], mask: Mask, before: Commitments
) -> None:
    """The new weights satisfy the relation, given the old ones and all masks so far."""
    plan = step_plan(enrollment, record.header)
    equations = Equations(plan.width)
    weights = [equations.known(rows) for rows in before.weights]
    factors = [equations.known(rows) for rows in before.factors]

    def update(part: Part) -> Update:
        assert part.factor is not None
        old, factor = weights[part.matrix][part.block.rows], factors[part.matrix][part.factor.rows]
        return Update(part.mask(mask), old, factor)

    _check_proof(plan, record.body, equations, update)


def check_weights(
    enrollment: Enrollment, committed: Commitments, file: EditableFile, blinds: bytes
) -> None:
    """The file's weights open the commitments: one random combination of all rows does."""
    rows = [row for tensor in committed.weights for row in tensor]
    right_size = len(blinds) == SCALAR_BYTES * len(rows)
    require(right_size, Check.WEIGHTS, "the release's opening has the wrong size")
    plan = enrollment_plan(enrollment)
    parts = [part for part in plan.parts if part.matrix % 2 == 0]
    weights: list[int] = []
    columns = [0] * plan.width
    for part in track(parts, "Opening the release", len(parts)):
        tensor = part.matrix // 2
        steps = open_steps(file.view(tensor)[part.block.where], enrollment.tensors[tensor].exponent)
        fresh = [secrets.randbits(128) for _ in range(part.block.row_count)]
        for column, value in enumerate(combine_rows(fresh, part.block.arrange(steps))):
            columns[column] += value
        weights += fresh
    basis = generators(plan.width)
    opened = multiexp(
        [*basis.columns, basis.blind], [*columns, dot(weights, decode_scalars(blinds))]
    )
    reason = "the release's editable weights are not the committed ones"
    require(opened == multiexp(rows, weights), Check.WEIGHTS, reason)


def stored_rows(enrollment: Enrollment, first: bytes, latest: bytes | None) -> Commitments:
    """The commitments in an enrollment's body and in the last certificate's, unchecked."""
    spans = enrollment_plan(enrollment).row_spans()
    factors = [decode_points(first[span]) for span in spans[1::2]]
    if latest is None:
        return Commitments([decode_points(first[span]) for span in spans[::2]], factors)
    ends = list(accumulate((span.stop - span.start for span in spans[::2]), initial=0))
    return Commitments([decode_points(latest[a:b]) for a, b in pairwise(ends)], factors)


def _check_proof(
    plan: Plan, body: bytes, equations: Equations, update_of: Callable[[Part], Update | None]
) -> None:
    cursor = Cursor(body)
    encoded = [cursor.take(span.stop - span.start) for span in plan.row_spans()]
    numbers = [equations.received(rows) for rows in encoded]
    outcomes = []
    for part in track(plan.parts, "Checking the proof", len(plan.parts)):
        update, own = update_of(part), part.block.rows
        rows = encoded[part.matrix][own.start * POINT_BYTES : own.stop * POINT_BYTES]
        transcript = plan.part_transcript(part, rows, None if update is None else update.mask)
        proof = Reader(cursor, transcript, equations)
        outcomes.append(check_part(proof, part, numbers[part.matrix][own], update))
    check_join(Reader(cursor, plan.join_transcript(), equations), plan, outcomes)
    cursor.finish()
    equations.settle()
