"""A proof's messages, read in order. The protocol asks for each length; the proof states none."""

from dataclasses import dataclass

from ...circuits.errors import Check, require
from ...circuits.sumcheck.field import SCALAR_BYTES, decode_scalars
from ...circuits.sumcheck.group import POINT_BYTES
from ...circuits.sumcheck.transcript import Transcript
from .equations import Equations, Sum


class Cursor:
    """A position in a record's body."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._at = 0

    def take(self, size: int) -> bytes:
        """The next bytes."""
        require(self._at + size <= len(self._body), Check.FORMAT, "the proof is cut short")
        self._at += size
        return self._body[self._at - size : self._at]

    def finish(self) -> None:
        """Reject bytes that no step asked for."""
        require(self._at == len(self._body), Check.FORMAT, "the proof has trailing bytes")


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
