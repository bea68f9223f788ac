"""The prover's side of the `sumcheck` backend."""

from ...circuits.evidence import MAX_STEPS
from .proof import parameters_for, prove_enrollment, prove_step

max_steps = MAX_STEPS

__all__ = ["max_steps", "parameters_for", "prove_enrollment", "prove_step"]
