"""One part's proof. `verifier.sumcheck.part` is the twin."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...circuits.relation import LAMBDA
from ...circuits.sumcheck.field import dot, eq, eq_table
from ...circuits.sumcheck.layout import bits_for
from ...circuits.sumcheck.plan import TRIALS, Part
from ..kernels import tables
from ..kernels.tables import Table
from .arguments import Claim, Committed, Sumcheck, only, padded, prove_merge, prove_products
from .commit import Hidden
from .main import MainSumcheck
from .projection import Projections, prove_projections
from .writer import Writer


@dataclass(frozen=True)
class Update:
    """What a step's part has beyond an enrollment's. Arrays are groups x lines x columns."""

    mask: np.ndarray
    delta: np.ndarray
    d: np.ndarray
    factor: np.ndarray  # of this part's groups
    delta_rows: Committed
    factor_rows: Committed


@dataclass(frozen=True)
class Outcome:
    """A part's messages, and what it leaves for the join."""

    messages: bytes
    state: bytes
    norms: list[Hidden]
    claim: Claim


def prove_part(
    proof: Writer, part: Part, values: np.ndarray, blinds: Sequence[int], update: Update | None
) -> Outcome:
    """Prove that `values`, committed under `blinds`, are short and have the hidden norms."""
    block, transcript = part.block, proof.transcript
    projections = prove_projections(proof, block, values)
    if update is None:
        main = MainSumcheck(block, np.ones(block.shape, bool), values, None)
    else:
        main = MainSumcheck(block, ~update.mask, values, update.d)

    a = transcript.scalars("a", bits_for(TRIALS))
    alpha = eq_table(a)[:TRIALS]
    h, *norms = proof.hidden("norms", [dot(alpha, projections.mu), *main.norms()])
    gamma1, gamma2, gamma3 = gammas = transcript.scalars("gamma", 3)
    total = norms[0] * gamma2 + (Hidden(dot(alpha, projections.z)) - h) * gamma3
    check = Sumcheck(proof, total if update is None else total + norms[1], 3)
    end = main.prove(check, gammas, alpha, projections)

    u, *d = proof.hidden("values", [end.u] if end.d is None else [end.u, end.d])
    pairs = [(u, u * (gamma1 * (1 - end.k) + gamma2)), *((x, x * end.k) for x in d)]
    prove_products(proof, pairs, check.total - u * (gamma3 * end.t))

    claims = [
        _masks_claim(projections, a, h, block.width_bits),
        Committed(block, values, blinds).evaluation(check.point, u),
    ]
    if update is not None:
        claims += _prove_curvature(proof, part, update, check.point, d[0])
    claim = prove_merge(proof, claims)
    return Outcome(bytes(proof.data), transcript.state, norms, claim)


def _masks_claim(projections: Projections, a: list[int], h: Hidden, width_bits: int) -> Claim:
    row = padded(tables.table(projections.mu)[None], width_bits)[0]
    return Claim(row, projections.blind, [*a, *[0] * (width_bits - len(a))], h)


def _prove_curvature(
    proof: Writer, part: Part, update: Update, rho: list[int], d: Hidden
) -> list[Claim]:
    """Reduce D(rho), where D = Delta L L^T + lambda Delta, to claims on Delta and L."""
    g_bits, i_bits, j_bits = part.block.bits
    k_bits, factor = update.factor_rows.block.bits[2], update.factor
    rho_j, rho_i, rho_g = rho[:j_bits], rho[j_bits : j_bits + i_bits], rho[j_bits + i_bits :]

    def reduce(
        total: Hidden, label: str, at: list[int], bits: int, x: Table, y: Table
    ) -> tuple[Hidden, Hidden, list[int], list[int]]:
        """From total = sum_{g,c} eq(at, g) x(g, c) y(g, c), to x and y at one point (c, g)."""
        check = Sumcheck(proof, total, 3 if g_bits else 2)
        groups = np.repeat(tables.eq_table(at), 1 << bits, axis=0)
        x, y = padded(x, bits, g_bits), padded(y, bits, g_bits)
        final = check.run(bits + g_bits, [(1, "x y groups")], x=x, y=y, groups=groups)
        left, right = proof.hidden(label, [only(final["x"]), only(final["y"])])
        prove_products(proof, [(left, right * eq(at, check.point[bits:]))], check.total)
        return left, right, check.point[:bits], check.point[bits:]

    delta = _evaluated(update.delta, rho_i)
    at_rho = dot(tables.integers(padded(delta, j_bits, g_bits)), eq_table([*rho_j, *rho_g]))
    (delta_rho,) = proof.hidden("delta", [at_rho])
    z_table, l_table = tables.combine(delta, factor), _evaluated(factor, rho_j)
    total = d - delta_rho * LAMBDA
    z, l_outer, sigma_k, sigma_g = reduce(total, "outer", rho_g, k_bits, z_table, l_table)
    l_table = _evaluated(factor.transpose(0, 2, 1), sigma_k)
    delta_pi, l_inner, pi_j, pi_g = reduce(z, "inner", sigma_g, j_bits, delta, l_table)
    return [
        update.delta_rows.evaluation(rho, delta_rho),
        update.delta_rows.evaluation([*pi_j, *rho_i, *pi_g], delta_pi),
        update.factor_rows.evaluation(part.factor_point(sigma_k, rho_j, sigma_g), l_outer),
        update.factor_rows.evaluation(part.factor_point(sigma_k, pi_j, pi_g), l_inner),
    ]


def _evaluated(values: np.ndarray, point: list[int]) -> Table:
    """Each group's matrix with its first index fixed at a point."""
    weights = tables.eq_table(point)[: values.shape[1]]
    return tables.combine(np.tile(weights, (len(values), 1)), values)
