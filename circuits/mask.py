"""Which editable weights are zeroed: one bit a weight, in the order of the G x m x n view."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .errors import Check, Rejected, require
from .records import Tensor


@dataclass(frozen=True)
class Mask:
    """Packed bits, lowest first, with each tensor filled up to a whole byte."""

    tensors: Sequence[Tensor]
    packed: Sequence[np.ndarray]

    @classmethod
    def empty(cls, tensors: Sequence[Tensor]) -> Self:
        """The mask of a chain without certificates."""
        return cls(tensors, [np.zeros(_length(tensor), np.uint8) for tensor in tensors])

    @classmethod
    def of(cls, tensors: Sequence[Tensor], views: Iterable[np.ndarray]) -> Self:
        """From one boolean G x m x n array for each tensor."""
        pairs = zip(tensors, views, strict=True)
        return cls(tensors, [np.packbits(v.reshape(t.size), bitorder="little") for t, v in pairs])

    @classmethod
    def decode(cls, tensors: Sequence[Tensor], body: bytes) -> Self:
        """From a request's body. Never inflates more than the enrollment calls for."""
        ends = np.cumsum([_length(tensor) for tensor in tensors])
        stream = zlib.decompressobj()
        try:
            raw = stream.decompress(body, int(ends[-1]) + 1)
        except zlib.error:
            raise Rejected(Check.FORMAT, "the request's mask is corrupt") from None
        whole = len(raw) == ends[-1] and stream.eof and not stream.unused_data
        require(whole, Check.FORMAT, "the request's mask has the wrong length")
        packed = np.split(np.frombuffer(raw, np.uint8), ends[:-1])
        for tensor, bits in zip(tensors, packed, strict=True):
            spare = int(bits[-1]) >> ((tensor.size - 1) % 8 + 1)
            require(not spare, Check.FORMAT, "the request masks weights that do not exist")
        return cls(tensors, packed)

    def encode(self) -> bytes:
        """A request's body."""
        return zlib.compress(b"".join(bits.tobytes() for bits in self.packed))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self.tensors, [a | b for a, b in zip(self.packed, other.packed, strict=True)])

    def count(self) -> int:
        """The number of masked weights."""
        return sum(int(np.bitwise_count(bits).sum()) for bits in self.packed)

    def span(self, tensor: int, start: int, count: int) -> np.ndarray:
        """`count` booleans of one tensor, from weight `start` on."""
        covering = self.packed[tensor][start // 8 : (start + count + 7) // 8]
        return np.unpackbits(covering, bitorder="little")[start % 8 :][:count].view(bool)

    def view(self, tensor: int) -> np.ndarray:
        """One tensor's mask as G x m x n."""
        described = self.tensors[tensor]
        return self.span(tensor, 0, described.size).reshape(described.view_shape)


def _length(tensor: Tensor) -> int:
    return (tensor.size + 7) // 8
