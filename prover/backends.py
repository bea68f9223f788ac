"""The provers, behind one interface."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ..circuits.errors import InputError
from ..circuits.ezkl.srs import given_srs
from ..circuits.mask import Mask
from ..circuits.records import EZKL, Certificate, Enrollment, Tensor
from .step import Step
from .witness import Witness
from .workspace import Workspace


class Prover(Protocol):
    """The twin of `verifier.backends.Backend`."""

    @property
    def max_steps(self) -> int:
        """How long a chain may grow."""
        ...

    def parameters_for(self, tensors: Sequence[Tensor]) -> dict[str, int]:
        """For the enrollment's header."""
        ...

    def prove_enrollment(
        self,
        enrollment: Enrollment,
        weights: Callable[[int, tuple[slice, slice]], np.ndarray],
        factors: Callable[[int], np.ndarray],
    ) -> tuple[bytes, Witness]:
        """An enrollment's body. The functions give a box of a tensor's steps, and its whole L."""
        ...

    def prove_step(
        self,
        enrollment: Enrollment,
        certificate: Certificate,
        before: Any,
        witness: Witness,
        step: Step,
        mask: Mask,
    ) -> tuple[bytes, Witness]:
        """A certificate's body. `before` holds the verifier's commitments so far."""
        ...


def prover_of(backend: str, space: Workspace) -> Prover:
    """A workspace's prover."""
    if backend != EZKL:
        from . import sumcheck

        return sumcheck
    from .ezkl import EzklProver

    if not space.srs.is_file() or (srs := given_srs(space.srs)) is None:
        raise InputError(f"{space.srs} is missing; restore it")
    return EzklProver(srs, space.staging)
