"""Record keys in a file of fixed slots, which are overwritten in place.

`keys/slots` holds the mark and the wrapped keys. The wrapping key is in `secrets`, so that a backup
of `keys` alone dies when that key is rotated. A slot never straddles a disk sector.
"""

import fcntl
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ...circuits.files import replace_file, sync, write_at, write_new
from ..errors import Unavailable
from .keys import KEY_BYTES, Mark, Place

_SLOT = struct.Struct("<16sI12s48s48x")  # record id, wrapping key's number, nonce, wrapped key
_CELL = struct.Struct("<I32s28x")  # a wrapping key's number, and the key; a file has two cells
_WRAPPER, _WRAPPER_AT = struct.Struct("<I"), 64  # in slot 0: the newest wrapping key's number
_SCAN_SLOTS = 8192
_MISMATCH = (
    "the key store is damaged, or `keys` and `secrets` are from different rotations; "
    "restore the newest backups of both"
)


class LocalKeys:
    """The embedded key store."""

    def __init__(self, folder: Path) -> None:
        self._slots, self._secrets = folder / "keys" / "slots", folder / "secrets"
        self._wrapping = self._secrets / "wrapping"

    def create(self) -> None:
        """Set up an empty store."""
        for folder in (self._slots.parent, self._secrets):
            folder.mkdir(mode=0o700)
        write_new(self._slots, (bytes(_WRAPPER_AT) + _WRAPPER.pack(1)).ljust(_SLOT.size, b"\0"))
        write_new(self._wrapping, bytes(_CELL.size) + _CELL.pack(1, os.urandom(KEY_BYTES)))
        sync(self._slots.parent)

    def reserve(self, count: int) -> list[int]:
        """The slots past the file's end."""
        first = -(-self._slots.stat().st_size // _SLOT.size)
        return list(range(first, first + count))

    def add(self, places: Sequence[Place], keys: Sequence[bytes]) -> None:
        """Fill the slots that were just reserved."""
        with self._open(write=True) as file:
            number, cipher = max(self._ciphers().items())
            pairs = zip(places, keys, strict=True)
            slots = [
                _wrap(bytes.fromhex(record), key, number, cipher) for (record, _), key in pairs
            ]
            write_at(file, places[0][1] * _SLOT.size, b"".join(slots))

    def get(self, places: Sequence[Place]) -> list[bytes | None]:
        """Each key, or None where it is gone."""
        with self._open() as file:
            ciphers, slots = self._ciphers(), [_read(file, place) for place in places]
        return [slot and _unwrap(slot, ciphers) for slot in slots]

    def destroy(self, places: Sequence[Place]) -> None:
        """Overwrite these keys. After a restore a slot may be another record's, and then stays."""
        with self._open(write=True) as file:
            for place in places:
                if _read(file, place):
                    write_at(file, place[1] * _SLOT.size, bytes(_SLOT.size))

    def places(self) -> Iterator[Place]:
        """Of all keys."""
        for first in range(1, self.reserve(1)[0], _SCAN_SLOTS):
            with self._open() as file:
                slots = _scan(file, first)
            yield from ((slot[:16].hex(), first + k) for k, slot in enumerate(slots) if any(slot))

    def rotate(self) -> None:
        """Wrap all keys under a new key, and overwrite the old one."""
        if len(self._ciphers()) == 2:  # a rotation was cut short
            self._rewrap()
        number = max(self._ciphers()) + 1
        self._set_cell(number, _CELL.pack(number, os.urandom(KEY_BYTES)))
        self._rewrap()

    def mark(self) -> Mark:
        """The mark, which is slot 0."""
        with self._open() as file:
            return Mark.decode(os.pread(file, _SLOT.size, 0))

    def set_mark(self, mark: Mark) -> None:
        """Replace the mark."""
        with self._open(write=True) as file:
            write_at(file, 0, mark.encode())

    def secret(self, name: str) -> bytes:
        """One of the ledger's own secrets."""
        return (self._secrets / name).read_bytes()

    def set_secret(self, name: str, value: bytes) -> None:
        """Store one."""
        replace_file(self._secrets / name, value)

    def _rewrap(self) -> None:
        ciphers = self._ciphers()
        number, cipher = max(ciphers.items())
        with self._open(write=True) as file:
            write_at(file, _WRAPPER_AT, _WRAPPER.pack(number))
        for first in range(1, self.reserve(1)[0], _SCAN_SLOTS):
            with self._open(write=True) as file:
                slots = _scan(file, first)
                for k, slot in enumerate(slots):
                    if any(slot):
                        slots[k] = _wrap(slot[:16], _unwrap(slot, ciphers), number, cipher)
                write_at(file, first * _SLOT.size, b"".join(slots))
        self._set_cell(number - 1, bytes(_CELL.size))

    def _set_cell(self, number: int, cell: bytes) -> None:
        with self._open(write=True), self._wrapping.open("r+b", buffering=0) as file:
            write_at(file.fileno(), number % 2 * _CELL.size, cell)
            os.fsync(file.fileno())

    def _ciphers(self) -> dict[int, AESGCM]:
        cells = _CELL.iter_unpack(self._wrapping.read_bytes().ljust(2 * _CELL.size, b"\0"))
        return {number: AESGCM(key) for number, key in cells if number}

    @contextmanager
    def _open(self, *, write: bool = False) -> Iterator[int]:
        """The slots, locked so that a reader never sees half of a change."""
        file = os.open(self._slots, os.O_RDWR if write else os.O_RDONLY)
        try:
            fcntl.flock(file, fcntl.LOCK_EX if write else fcntl.LOCK_SH)
            wrapper = os.pread(file, _WRAPPER.size, _WRAPPER_AT).ljust(_WRAPPER.size, b"\0")
            if _WRAPPER.unpack(wrapper)[0] not in self._ciphers():
                raise Unavailable(_MISMATCH)
            yield file
            if write:
                os.fsync(file)
        finally:
            os.close(file)


def _read(file: int, place: Place) -> bytes | None:
    slot = os.pread(file, _SLOT.size, place[1] * _SLOT.size)
    return slot.ljust(_SLOT.size, b"\0") if slot[:16].hex() == place[0] else None


def _scan(file: int, first: int) -> list[bytes]:
    data = os.pread(file, _SCAN_SLOTS * _SLOT.size, first * _SLOT.size)
    return [data[at : at + _SLOT.size] for at in range(0, len(data) - _SLOT.size + 1, _SLOT.size)]


def _wrap(record: bytes, key: bytes, number: int, cipher: AESGCM) -> bytes:
    nonce = os.urandom(12)
    return _SLOT.pack(record, number, nonce, cipher.encrypt(nonce, key, record))


def _unwrap(slot: bytes, ciphers: dict[int, AESGCM]) -> bytes:
    record, number, nonce, wrapped = _SLOT.unpack(slot)
    try:
        return ciphers[number].decrypt(nonce, wrapped, record)
    except (InvalidTag, KeyError):
        raise Unavailable(_MISMATCH) from None
