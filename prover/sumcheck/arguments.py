"""Sumcheck, products and openings. `verifier.sumcheck.arguments` is the twin."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...circuits.sumcheck.field import dot, eq, eq_table, lagrange, random_scalar
from ...circuits.sumcheck.group import generators, multiexp
from ...circuits.sumcheck.layout import Block
from ..kernels import tables
from ..kernels.tables import Table
from .commit import Hidden
from .writer import Writer

Term = tuple[int, str]  # a coefficient, and the names of two or three tables to multiply


@dataclass(frozen=True)
class Claim:
    """The committed vector `row`, evaluated at `point`, is the hidden scalar `value`."""

    row: Table
    blind: int
    point: list[int]
    value: Hidden


@dataclass(frozen=True)
class Committed:
    """The opening of a block's rows."""

    block: Block
    values: np.ndarray
    blinds: Sequence[int]

    def evaluation(self, point: Sequence[int], value: Hidden) -> Claim:
        """The claim that the block is `value` at `point`."""
        weights, columns = self.block.row_weights(point), self.block.column_point(point)
        rows = self.block.arrange(self.values)[None]
        row = padded(tables.combine(tables.table(weights), rows), self.block.width_bits)
        return Claim(row[0], dot(weights, self.blinds), columns, value)


@dataclass
class Sumcheck:
    """A sumcheck in progress: the hidden sum that is left, and the point so far."""

    proof: Writer
    total: Hidden
    degree: int
    point: list[int] = field(default_factory=list)

    def run(self, rounds: int, terms: Sequence[Term], **factors: Table) -> dict[str, Table]:
        """Bind the tables' lowest bits. Their other bits are summed over. Returns what is left."""
        for _ in range(rounds):
            sums = [tables.round_sums([factors[n] for n in names.split()]) for _, names in terms]
            values = [dot((c for c, _ in terms), column) for column in zip(*sums, strict=True)]
            at_zero, *higher = self.proof.hidden("round", values[: self.degree])
            r = self.proof.transcript.scalar("r")
            self.total = mixed(lagrange(self.degree, r), [at_zero, self.total - at_zero, *higher])
            self.point.append(r)
            factors = {name: tables.bind(values, r) for name, values in factors.items()}
        return factors


def mixed(weights: Sequence[int], openings: Sequence[Hidden]) -> Hidden:
    """sum_k weights[k] * openings[k]."""
    return sum((item * weight for weight, item in zip(weights, openings, strict=True)), Hidden(0))


def padded(values: Table, bits: int, outer_bits: int | None = None) -> Table:
    """An outer x inner table, with zeros up to 2^bits inner entries and 2^outer_bits outer ones."""
    outer = len(values) if outer_bits is None else 1 << outer_bits
    out = np.zeros((outer, 1 << bits, 4), np.uint64)
    out[: values.shape[0], : values.shape[1]] = values
    return out


def only(values: Table) -> int:
    """The one element of a table whose bits are all bound."""
    (value,) = tables.integers(values)
    return value


def prove_products(proof: Writer, pairs: Sequence[tuple[Hidden, Hidden]], total: Hidden) -> None:
    """The hidden pairs' products add up to the hidden `total`."""
    nonces = [Hidden(random_scalar(), random_scalar()) for _ in pairs]
    rights, extra = [right for _, right in pairs], random_scalar()
    last = mixed([nonce.value for nonce in nonces], rights) + Hidden(0, extra)
    proof.points("product nonces", [nonce.point() for nonce in (*nonces, last)])
    c = proof.transcript.scalar("product c")
    answers = [nonce + left * c for nonce, (left, _) in zip(nonces, pairs, strict=True)]
    rest = total - mixed([left.value for left, _ in pairs], rights)
    numbers = [number for answer in answers for number in (answer.value, answer.blind)]
    proof.scalars("product answers", [*numbers, extra + c * rest.blind])


def prove_merge(proof: Writer, claims: Sequence[Claim]) -> Claim:
    """Reduce claims at different points to one, by a sumcheck over the columns."""
    betas = proof.transcript.scalars("beta", len(claims))
    factors, terms = {}, []
    for k, (beta, claim) in enumerate(zip(betas, claims, strict=True)):
        factors |= {f"x{k}": claim.row, f"y{k}": tables.eq_table(claim.point)}
        terms.append((beta, f"x{k} y{k}"))
    check = Sumcheck(proof, mixed(betas, [claim.value for claim in claims]), 2)
    check.run(len(claims[0].point), terms, **factors)
    weights = [b * eq(claim.point, check.point) for b, claim in zip(betas, claims, strict=True)]
    row = tables.weighted_sum(weights, [claim.row for claim in claims])
    return Claim(row, dot(weights, [claim.blind for claim in claims]), check.point, check.total)


def prove_opening(proof: Writer, claim: Claim) -> None:
    """The dot-product proof."""
    xi = proof.transcript.scalar("xi")
    nonces, extra = [random_scalar() for _ in claim.row], random_scalar()
    value = Hidden(xi * dot(nonces, eq_table(claim.point)), extra)
    proof.points(
        "opening nonce", [multiexp(generators(len(nonces)).columns, nonces) + value.point()]
    )
    c = proof.transcript.scalar("opening c")
    vector = [d + c * x for d, x in zip(nonces, tables.integers(claim.row), strict=True)]
    proof.scalars("opening answers", [*vector, extra + c * (claim.blind + xi * claim.value.blind)])
