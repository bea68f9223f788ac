"""The verifier's side of the `sumcheck` backend."""

from .commitments import Commitments, check_enrollment, check_step, check_weights, stored_rows

__all__ = ["Commitments", "check_enrollment", "check_step", "check_weights", "stored_rows"]
