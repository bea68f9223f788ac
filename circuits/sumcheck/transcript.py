"""Fiat-Shamir: challenges that depend on every message before them."""

import hashlib
import struct

import numpy as np

from .field import P

_CHALLENGE_BYTES = 64  # twice a scalar's size, so that reducing it leaves no usable bias


class Transcript:
    """A hash chain. `state` is all that it holds, so that saving it allows a rewind."""

    def __init__(self, state: bytes = b"zkunlearn sumcheck 1".ljust(32, b"\0")) -> None:
        self.state = state

    def absorb(self, label: str, data: bytes) -> None:
        """Take in a message."""
        self._advance(b"m", label, data)

    def absorb_numbers(self, label: str, *numbers: int) -> None:
        """Take in counts and sizes."""
        self.absorb(label, struct.pack(f"<{len(numbers)}Q", *numbers))

    def scalars(self, label: str, count: int) -> list[int]:
        """Draw field elements."""
        data = self._squeeze(label, count * _CHALLENGE_BYTES)
        starts = range(0, len(data), _CHALLENGE_BYTES)
        return [int.from_bytes(data[at : at + _CHALLENGE_BYTES], "little") % P for at in starts]

    def scalar(self, label: str) -> int:
        """Draw one field element."""
        return self.scalars(label, 1)[0]

    def bits(self, label: str, rows: int, columns: int) -> np.ndarray:
        """Draw a matrix of zeros and ones."""
        data = np.frombuffer(self._squeeze(label, (rows * columns + 7) // 8), np.uint8)
        return np.unpackbits(data, count=rows * columns, bitorder="little").reshape(rows, columns)

    def _squeeze(self, label: str, size: int) -> bytes:
        self._advance(b"c", label, struct.pack("<Q", size))
        return hashlib.shake_256(self.state).digest(size)

    def _advance(self, kind: bytes, label: str, data: bytes) -> None:
        framed = self.state + kind + bytes([len(label)]) + label.encode("ascii") + data
        self.state = hashlib.sha256(framed).digest()
