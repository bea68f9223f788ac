"""The join: each matrix's norms are within their bounds, and all claims hold."""

from collections.abc import Sequence

from ...circuits.errors import Check
from ...circuits.sumcheck.field import P, eq, eq_table
from ...circuits.sumcheck.plan import FAN_IN, Plan, binary_point
from .arguments import Claim, check_merge, check_opening, check_products, check_sumcheck, evaluation
from .equations import ZERO, Sum, V, weighted
from .part import Outcome
from .reader import Reader


def check_join(proof: Reader, plan: Plan, outcomes: Sequence[Outcome]) -> None:
    """Note the join's equations."""
    slacks = [[V * bound for bound in matrix.bounds] for matrix in plan.matrices]
    claims: list[Claim] = []
    for part, outcome in zip(plan.parts, outcomes, strict=True):
        proof.transcript.absorb("part state", outcome.state)
        pairs = zip(slacks[part.matrix], outcome.norms, strict=True)
        slacks[part.matrix] = [slack - norm for slack, norm in pairs]
        claims.append(outcome.claim)
        if len(claims) == FAN_IN:
            claims = [check_merge(proof, claims)]
    claims += _check_slack(proof, plan, [slack for matrix in slacks for slack in matrix])
    check_opening(proof, check_merge(proof, claims))


def _check_slack(proof: Reader, plan: Plan, slacks: list[Sum]) -> list[Claim]:
    """Each hidden (bound - norm) is the value of 128 committed bits, and so is not negative."""
    block = plan.slack_block()
    rows = proof.rows("slack", block.row_count)
    omega = proof.transcript.scalars("omega", block.variables)
    eta = proof.transcript.scalars("eta", block.bits[1])
    value, point = check_sumcheck(proof, ZERO, block.variables, 3)
    (bit,) = proof.hidden("bit", 1)
    check_products(proof, Check.BITS, [(bit, (bit - V) * eq(omega, point))], value)
    binary, factor = binary_point()
    mixed = weighted(eq_table(eta)[: len(slacks)], slacks) * pow(factor, -1, P)
    return [evaluation(block, rows, point, bit), evaluation(block, rows, [*binary, *eta], mixed)]
