"""The prover's side of the `sumcheck` backend."""

from .proof import Witness, parameters_for, prove_enrollment, prove_step

__all__ = ["Witness", "parameters_for", "prove_enrollment", "prove_step"]
