"""The verifier's side of the `sumcheck` backend."""

from .commitments import Commitments, check_enrollment, check_step, check_weights, stored_rows

__all__ = ["Commitments", "SumcheckBackend", "check_step"]


class SumcheckBackend:
    """It has no state, and no trusted setup."""

    setup = "none"
    check_enrollment = staticmethod(check_enrollment)
    check_step = staticmethod(check_step)
    check_weights = staticmethod(check_weights)
    stored_rows = staticmethod(stored_rows)
