"""The verifier's side of the `sumcheck` backend."""

from .commitments import Commitments, check_enrollment, check_step, check_weights, stored_rows

setup = "none"

__all__ = ["Commitments", "check_enrollment", "check_step", "check_weights", "setup", "stored_rows"]
