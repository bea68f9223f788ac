"""A proof's messages, read in order. The protocol asks for each length; the proof states none."""

from dataclasses import dataclass

from ...circuits.envelope import Cursor
from ...circuits.sumcheck.field import SCALAR_BYTES, decode_scalars
from ...circuits.sumcheck.group import POINT_BYTES
from ...circuits.sumcheck.transcript import Transcript
from .equations import Equations, Sum


@dataclass(frozen=True)
class Reader:
    """Reads messages into one transcript."""

    cursor: Cursor
    transcript: Transcript
    equations: Equations

    def rows(self, label: str, count: int) -> range:
        """Row commitments, by their numbers."""
        return self.equations.received(self._take(label, count * POINT_BYTES))

    def hidden(self, label: str, count: int) -> list[Sum]:
        """Hidden scalars, or other single points."""
        return [Sum({number: 1}) for number in self.rows(label, count)]

    def scalars(self, label: str, count: int, size: int = SCALAR_BYTES) -> list[int]:
        """Field elements in the clear."""
        return decode_scalars(self._take(label, count * size), size)

    def _take(self, label: str, size: int) -> bytes:
        data = self.cursor.take(size)
        self.transcript.absorb(label, data)
        return data
