"""The shortness test: masked random projections of a part, which reveal nothing about it."""

import secrets
from dataclasses import dataclass

import numpy as np

from ...circuits.errors import InputError
from ...circuits.sumcheck.field import random_scalar
from ...circuits.sumcheck.group import generators, multiexp
from ...circuits.sumcheck.layout import Block
from ...circuits.sumcheck.plan import PROJECTION_BITS, PROJECTION_BYTES, TRIALS
from .commit import Hidden
from .writer import Writer

# Above any projection, so that an accepted z is uniform whatever the weights are. It also keeps
# the float64 products exact.
MARGIN = 2**52
_LINES = 256  # that are converted at a time


@dataclass(frozen=True)
class Projections:
    """z_t = mu_t + P_t^T U Q_t, and what the sumcheck needs to prove it."""

    mu: list[int]
    blind: int
    left: np.ndarray  # P, trials x padded lines
    right: np.ndarray  # Q, trials x padded columns
    projected: np.ndarray  # P^T U, trials x real columns
    z: list[int]


def draw_masks() -> list[int]:
    """mu."""
    return [secrets.randbits(PROJECTION_BITS) for _ in range(TRIALS)]


def prove_projections(proof: Writer, block: Block, values: np.ndarray) -> Projections:
    """Send mu's commitment and z, starting again in the rare case that z would leak."""
    lines = values.reshape(-1, block.shape[2])
    spans = [slice(at, at + _LINES) for at in range(0, len(lines), _LINES)]
    if sum(np.abs(lines[span], dtype=np.float64).sum() for span in spans) >= MARGIN:
        raise InputError("the weights are too large to prove; use a smaller mask")
    transcript, start = proof.transcript, proof.transcript.state
    while True:
        mu, blind = draw_masks(), random_scalar()
        columns = generators(block.width).columns[:TRIALS]
        proof.points("mu", [multiexp(columns, mu) + Hidden(0, blind).point()])
        left = transcript.bits("P", TRIALS, 1 << sum(block.bits[:2]))
        right = transcript.bits("Q", TRIALS, 1 << block.bits[2])
        real, sums = left[:, block.line_ids()], np.zeros((TRIALS, lines.shape[1]))
        for span in spans:
            sums += real[:, span].astype(np.float64) @ lines[span].astype(np.float64)
        projected = sums.astype(np.int64)
        shifts = (projected * right[:, : block.shape[2]]).sum(axis=1).tolist()
        z = [mask + shift for mask, shift in zip(mu, shifts, strict=True)]
        if all(MARGIN <= value < 2**PROJECTION_BITS - MARGIN for value in z):
            proof.scalars("z", z, PROJECTION_BYTES)
            return Projections(mu, blind, left, right, projected, z)
        transcript.state = start
        proof.data.clear()
