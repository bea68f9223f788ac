"""The prover's side of the `ezkl` backend."""

from .cost import Cost, cost_of
from .proof import EzklProver

__all__ = ["Cost", "EzklProver", "cost_of"]
