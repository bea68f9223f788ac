"""The join. `verifier.sumcheck.join` is the twin."""

from collections.abc import Iterable

import numpy as np

from ...circuits.errors import InputError
from ...circuits.sumcheck.field import P, encode_scalars, eq_table
from ...circuits.sumcheck.plan import FAN_IN, SLACK_BITS, Plan, binary_point
from ..kernels import tables
from .arguments import (
    Claim,
    Committed,
    Sumcheck,
    mixed,
    only,
    padded,
    prove_merge,
    prove_opening,
    prove_products,
)
from .commit import Hidden, commit_rows
from .part import Outcome
from .writer import Writer


def prove_join(plan: Plan, outcomes: Iterable[Outcome]) -> bytes:
    """All parts' messages, then the join's. Takes the parts as they finish, to bound memory."""
    proof, messages = Writer(plan.join_transcript()), []
    slacks = [[Hidden(bound) for bound in matrix.bounds] for matrix in plan.matrices]
    claims: list[Claim] = []
    for part, outcome in zip(plan.parts, outcomes, strict=True):
        messages.append(outcome.messages)
        proof.transcript.absorb("part state", outcome.state)
        pairs = zip(slacks[part.matrix], outcome.norms, strict=True)
        slacks[part.matrix] = [slack - norm for slack, norm in pairs]
        claims.append(outcome.claim)
        if len(claims) == FAN_IN:
            claims = [prove_merge(proof, claims)]
    claims += _prove_slack(proof, plan, [slack for matrix in slacks for slack in matrix])
    prove_opening(proof, prove_merge(proof, claims))
    return b"".join([*messages, proof.data])


def _prove_slack(proof: Writer, plan: Plan, slacks: list[Hidden]) -> list[Claim]:
    if any(slack.value >> SLACK_BITS for slack in slacks):
        raise InputError("this update cannot be brought within the tolerance; use a smaller mask")
    block = plan.slack_block()
    packed = encode_scalars((slack.value for slack in slacks), SLACK_BITS // 8)
    bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
    rows = block.arrange(bits)
    points, blinds = commit_rows(rows, plan.width)
    proof.points("slack", points)
    omega = proof.transcript.scalars("omega", block.variables)
    eta = proof.transcript.scalars("eta", block.bits[1])

    check = Sumcheck(proof, Hidden(0), 3)
    b = padded(tables.lift(bits)[None], block.variables)
    final = check.run(block.variables, [(1, "b b e"), (-1, "b e")], b=b, e=tables.eq_table(omega))
    (bit,) = proof.hidden("bit", [only(final["b"])])
    prove_products(proof, [(bit, (bit - Hidden(1)) * only(final["e"]))], check.total)

    binary, factor = binary_point()
    total = mixed(eq_table(eta)[: len(slacks)], slacks) * pow(factor, -1, P)
    committed = Committed(block, bits, blinds)
    return [committed.evaluation(check.point, bit), committed.evaluation([*binary, *eta], total)]
