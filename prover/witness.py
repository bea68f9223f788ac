"""What the operator keeps between steps, beside the weights and the curvature."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Witness:
    """The blinds or salts of the commitments, in the backend's encoding."""

    weights: bytes
    factors: bytes
