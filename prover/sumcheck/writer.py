"""A proof's messages, written in order."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from py_arkworks_bls12381 import G1Point

from ...circuits.sumcheck.field import SCALAR_BYTES, P, encode_scalars, random_scalar
from ...circuits.sumcheck.group import encode_points
from ...circuits.sumcheck.transcript import Transcript
from .commit import Hidden


@dataclass(frozen=True)
class Writer:
    """Writes messages into one transcript."""

    transcript: Transcript
    data: bytearray = field(default_factory=bytearray)

    def points(self, label: str, points: Iterable[G1Point]) -> None:
        """Send points."""
        self._put(label, encode_points(points))

    def hidden(self, label: str, values: Iterable[int]) -> list[Hidden]:
        """Send values as hidden scalars, under fresh blinds."""
        openings = [Hidden(value % P, random_scalar()) for value in values]
        self.points(label, [opening.point() for opening in openings])
        return openings

    def scalars(self, label: str, values: Iterable[int], size: int = SCALAR_BYTES) -> None:
        """Send field elements in the clear."""
        self._put(label, encode_scalars((value % P for value in values), size))

    def _put(self, label: str, data: bytes) -> None:
        self.data.extend(data)
        self.transcript.absorb(label, data)
