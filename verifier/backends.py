"""The proof systems, behind one interface. Each has its own form of commitments."""

from typing import Any, Protocol

from ..circuits.envelope import Record
from ..circuits.files import StrPath
from ..circuits.mask import Mask
from ..circuits.records import EZKL, Certificate, Enrollment
from ..circuits.release import EditableFile


class Backend(Protocol):
    """Each check raises `Rejected` if it fails."""

    @property
    def setup(self) -> str:
        """The trusted setup that the proofs rest on: a key of `verdict.SETUPS`."""
        ...

    def check_enrollment(self, record: Record[Enrollment]) -> None:
        """W and L are integers within their bounds."""
        ...

    def check_step(
        self, enrollment: Enrollment, record: Record[Certificate], mask: Mask, before: Any
    ) -> None:
        """The new weights satisfy the relation, given the old ones and all masks so far."""
        ...

    def check_weights(
        self, enrollment: Enrollment, committed: Any, file: EditableFile, blinds: bytes
    ) -> None:
        """The file's weights open the commitments."""
        ...

    def stored_rows(self, enrollment: Enrollment, first: bytes, latest: bytes | None) -> Any:
        """The commitments in an enrollment's body and in the last certificate's, unchecked."""
        ...


def backend_of(enrollment: Enrollment, srs: StrPath | None = None) -> Backend:
    """`srs` is a file that the caller trusts, in the place of the public ceremony's."""
    if enrollment.backend == EZKL:
        from .ezkl import EzklBackend

        return EzklBackend(enrollment, srs)
    from .sumcheck import SumcheckBackend

    return SumcheckBackend()
