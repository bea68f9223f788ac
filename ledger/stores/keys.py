"""What a key store does: hold one random key for each record, until that key is destroyed."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from ...circuits.tlog.notes import Checkpoint

KEY_BYTES = 32

Place = tuple[str, int]  # a record's id, and the slot of its key

_MARK = struct.Struct("<IQ32sQ")


@dataclass(frozen=True)
class Mark:
    """How far the log had grown when the key store was last brought in step with it.

    It is kept with the keys, so that a restored backup of either store shows.
    """

    generation: int
    checkpoint: Checkpoint
    changes: int  # that the log does not show: fences, exports and lineage

    def encode(self) -> bytes:
        """52 bytes."""
        return _MARK.pack(self.generation, self.checkpoint.size, self.checkpoint.root, self.changes)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """From bytes that start with a mark."""
        generation, size, root, changes = _MARK.unpack_from(data)
        return cls(generation, Checkpoint(size, root), changes)


class KeyStore(Protocol):
    """Changes are durable when a call returns, and are made under the ledger's lock.

    Nothing is cached, so no key outlives its slot.
    """

    def create(self) -> None:
        """Set up an empty store."""
        ...

    def reserve(self, count: int) -> list[int]:
        """Slots for new keys."""
        ...

    def add(self, places: Sequence[Place], keys: Sequence[bytes]) -> None:
        """Fill the slots that were just reserved."""
        ...

    def get(self, places: Sequence[Place]) -> list[bytes | None]:
        """Each key, or None where it is gone."""
        ...

    def destroy(self, places: Sequence[Place]) -> None:
        """Destroy these keys, if they are still there."""
        ...

    def places(self) -> Iterator[Place]:
        """Of all keys."""
        ...

    def rotate(self) -> None:
        """Wrap all keys under a new key, and destroy the old one. If cut short, run it again."""
        ...

    def mark(self) -> Mark:
        """The mark."""
        ...

    def set_mark(self, mark: Mark) -> None:
        """Replace the mark."""
        ...

    def secret(self, name: str) -> bytes:
        """One of the ledger's own secrets."""
        ...

    def set_secret(self, name: str, value: bytes) -> None:
        """Store one."""
        ...
