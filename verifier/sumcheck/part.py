"""One part's proof: short entries, zeros on the mask and the padding, and the two norms."""

from dataclasses import dataclass

import numpy as np

from ...circuits.errors import Check, require
from ...circuits.relation import LAMBDA
from ...circuits.sumcheck.field import P, combine_rows, dot, eq, eq_table
from ...circuits.sumcheck.layout import Block, bits_for
from ...circuits.sumcheck.plan import PROJECTION_BITS, PROJECTION_BYTES, TRIALS, Part
from .arguments import Claim, check_merge, check_products, check_sumcheck, evaluation
from .equations import Sum, V
from .reader import Reader


@dataclass(frozen=True)
class Update:
    """What a step's part has beyond an enrollment's: a mask, and the rows of W and of L."""

    mask: np.ndarray
    before: range
    factor: range


@dataclass(frozen=True)
class Outcome:
    """What a part leaves for the join."""

    state: bytes
    norms: list[Sum]  # q, and in a step s
    claim: Claim


def check_part(proof: Reader, part: Part, rows: range, update: Update | None) -> Outcome:
    """Note the part's equations, and return its remaining claim."""
    block, transcript = part.block, proof.transcript
    masks = Block.whole((1, 1, TRIALS), block.width)
    mu = proof.rows("mu", 1)
    left = transcript.bits("P", TRIALS, 1 << sum(block.bits[:2]))
    right = transcript.bits("Q", TRIALS, 1 << block.bits[2])
    z = proof.scalars("z", TRIALS, PROJECTION_BYTES)
    require(max(z) < 2**PROJECTION_BITS, Check.PROJECTION, "a projection is out of range")

    a = transcript.scalars("a", bits_for(TRIALS))
    alpha = eq_table(a)[:TRIALS]
    h, *norms = proof.hidden("norms", 2 if update is None else 3)
    gamma1, gamma2, gamma3 = transcript.scalars("gamma", 3)
    total = norms[0] * gamma2 + (V * dot(alpha, z) - h) * gamma3
    total = total if update is None else total + norms[1]
    value, rho = check_sumcheck(proof, total, block.variables, 3)

    eq_columns, eq_lines = eq_table(rho[: block.bits[2]]), eq_table(rho[block.bits[2] :])
    kept = _kept(block, None if update is None else update.mask, eq_lines, eq_columns)
    sides = zip(combine_rows(eq_lines, left.T), combine_rows(eq_columns, right.T), strict=True)
    t = dot(alpha, [p * q for p, q in sides])
    u, *d = proof.hidden("values", len(norms))
    pairs = [(u, u * (gamma1 * (1 - kept) + gamma2)), *((x, x * kept) for x in d)]
    check_products(proof, Check.RELATION, pairs, value - u * (gamma3 * t))

    claims = [evaluation(masks, mu, a, h), evaluation(block, rows, rho, u)]
    if update is not None:
        claims += _check_curvature(proof, part, rows, update, rho, d[0])
    claim = check_merge(proof, claims)
    return Outcome(transcript.state, norms, claim)


def _kept(block: Block, mask: np.ndarray | None, lines: list[int], columns: list[int]) -> int:
    """(1 - M) at the point, where M is 1 on the mask and on the padding."""
    lines, columns = [lines[k] for k in block.line_ids().tolist()], columns[: block.shape[2]]
    real = sum(lines) * sum(columns)
    if mask is None:
        return real % P
    return (real - dot(columns, combine_rows(lines, mask.reshape(len(lines), -1)))) % P


def _check_curvature(
    proof: Reader, part: Part, rows: range, update: Update, rho: list[int], d: Sum
) -> list[Claim]:
    """Reduce D(rho), where D = Delta L L^T + lambda Delta, to claims on Delta and L."""
    block, factor = part.block, part.factor
    assert factor is not None
    g_bits, i_bits, j_bits = block.bits
    k_bits = factor.bits[2]
    rho_j, rho_i, rho_g = rho[:j_bits], rho[j_bits : j_bits + i_bits], rho[j_bits + i_bits :]
    degree = 3 if g_bits else 2

    (delta_rho,) = proof.hidden("delta", 1)
    value, sigma = check_sumcheck(proof, d - delta_rho * LAMBDA, k_bits + g_bits, degree)
    sigma_k, sigma_g = sigma[:k_bits], sigma[k_bits:]
    z, l_outer = proof.hidden("outer", 2)
    check_products(proof, Check.OUTER_PRODUCT, [(z, l_outer * eq(rho_g, sigma_g))], value)

    value, pi = check_sumcheck(proof, z, j_bits + g_bits, degree)
    pi_j, pi_g = pi[:j_bits], pi[j_bits:]
    delta_pi, l_inner = proof.hidden("inner", 2)
    check_products(proof, Check.INNER_PRODUCT, [(delta_pi, l_inner * eq(sigma_g, pi_g))], value)
    return [
        evaluation(block, rows, rho, delta_rho, minus=update.before),
        evaluation(block, rows, [*pi_j, *rho_i, *pi_g], delta_pi, minus=update.before),
        evaluation(factor, update.factor, part.factor_point(sigma_k, rho_j, sigma_g), l_outer),
        evaluation(factor, update.factor, part.factor_point(sigma_k, pi_j, pi_g), l_inner),
    ]
