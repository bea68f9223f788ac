"""Sumcheck, products and openings. `prover.sumcheck.arguments` is the twin."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...circuits.errors import Check
from ...circuits.sumcheck.field import P, dot, eq, eq_table, lagrange
from ...circuits.sumcheck.layout import Block
from .equations import H, Rows, Sum, V, over, weighted
from .reader import Reader


@dataclass(frozen=True)
class Claim:
    """The vector committed in `row`, evaluated at `point`, is the hidden scalar `value`."""

    row: Sum
    point: list[int]
    value: Sum


def evaluation(
    block: Block, rows: range, point: Sequence[int], value: Sum, minus: range | None = None
) -> Claim:
    """The claim that a committed block, less the one in `minus`, is `value` at `point`."""
    return Claim(Sum({Rows(block, point, rows, minus): 1}), block.column_point(point), value)


def check_sumcheck(proof: Reader, total: Sum, rounds: int, degree: int) -> tuple[Sum, list[int]]:
    """Reduce "the polynomial sums to `total`" to its hidden value at a random point."""
    messages, point = [], []
    for _ in range(rounds):
        messages.append(proof.rows("round", degree))
        point.append(proof.transcript.scalar("r"))
    # Each round interpolates g(r), with g(1) = total - g(0). Backwards, each term is met once.
    terms, factor = {}, 1
    for numbers, r in zip(reversed(messages), reversed(point), strict=True):
        at_zero, at_one, *higher = (factor * weight % P for weight in lagrange(degree, r))
        terms.update(zip(numbers, [at_zero - at_one, *higher], strict=True))
        factor = at_one
    return weighted([1, factor], [Sum(terms), total]), point


def check_products(
    proof: Reader, check: Check, pairs: Sequence[tuple[Sum, Sum]], total: Sum
) -> None:
    """The hidden pairs' products add up to the hidden `total`."""
    *firsts, last = proof.hidden("product nonces", len(pairs) + 1)
    c = proof.transcript.scalar("product c")
    *answers, rest = proof.scalars("product answers", 2 * len(pairs) + 1)
    values, blinds = answers[::2], answers[1::2]
    for (left, _), first, value, blind in zip(pairs, firsts, values, blinds, strict=True):
        proof.equations.demand(check, V * value + H * blind, first + left * c)
    rights = weighted(values, [right for _, right in pairs])
    proof.equations.demand(check, rights + H * rest, last + total * c)


def check_merge(proof: Reader, claims: Sequence[Claim]) -> Claim:
    """Reduce claims at different points to one, by a sumcheck over the columns."""
    betas = proof.transcript.scalars("beta", len(claims))
    total = weighted(betas, [claim.value for claim in claims])
    value, point = check_sumcheck(proof, total, len(claims[0].point), 2)
    weights = [beta * eq(claim.point, point) for beta, claim in zip(betas, claims, strict=True)]
    return Claim(weighted(weights, [claim.row for claim in claims]), point, value)


def check_opening(proof: Reader, claim: Claim) -> None:
    """The dot-product proof. V is scaled by a late challenge, so no row can smuggle one in."""
    xi = proof.transcript.scalar("xi")
    (nonce,) = proof.hidden("opening nonce", 1)
    c = proof.transcript.scalar("opening c")
    columns = proof.equations.columns
    *vector, blind = proof.scalars("opening answers", len(columns) + 1)
    left = over(columns, vector) + V * (xi * dot(vector, eq_table(claim.point))) + H * blind
    proof.equations.demand(Check.OPENING, left, nonce + (claim.row + claim.value * xi) * c)
