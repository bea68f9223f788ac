"""The signed container of every record: prefix, JSON header, binary body, signature."""

import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from .errors import Check, InputError, Rejected, require

VERSION = 2  # the format that is written; every earlier one is still read
MAX_RECORD_BYTES = 2**30
MAX_HEADER_BYTES = 2**22

_PREFIX = struct.Struct("<9scHI")  # magic, kind, version, the header's length
_MAGIC = b"zkunlearn"
_SIGNATURE_BYTES = 64


class Header(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A record's JSON header. The first letter of the class's name is the record's kind."""

    def encode(self) -> bytes:
        """The one encoding that a verifier accepts."""
        return msgspec.json.encode(self)

    def least_version(self) -> int:
        """The first format version that has every field which this header uses."""
        return 1


_H = TypeVar("_H", bound=Header)


@dataclass(frozen=True)
class Record(Generic[_H]):
    """A parsed record. Nothing in it is authentic until `check_signer` has returned."""

    header: _H
    body: bytes
    digest: str  # of all that is signed; other records refer to this one by it
    signature: bytes

    def check_signer(self, public_key: str) -> None:
        """Reject unless this key signed the record."""
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
            key.verify(self.signature, _MAGIC + bytes.fromhex(self.digest))
        except InvalidSignature:
            name = type(self.header).__name__.lower()
            raise Rejected(Check.SIGNATURE, f"the {name}'s signature is not valid") from None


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

    @property
    def taken(self) -> bytes:
        """All bytes so far."""
        return self._body[: self._at]

    def finish(self) -> None:
        """Reject bytes that no step asked for."""
        require(self._at == len(self._body), Check.FORMAT, "the proof has trailing bytes")


def seal(header: Header, body: bytes, key: Ed25519PrivateKey) -> bytes:
    """A record's bytes."""
    encoded = header.encode()
    signed = _PREFIX.pack(_MAGIC, _kind(type(header)), VERSION, len(encoded)) + encoded + body
    return signed + key.sign(_MAGIC + hashlib.sha256(signed).digest())


def parse(data: bytes, header_type: type[_H]) -> Record[_H]:
    """Split a record into its pieces, taking only the canonical form."""
    name = header_type.__name__.lower()
    end = len(data) - _SIGNATURE_BYTES
    require(end >= _PREFIX.size, Check.FORMAT, f"the {name} is cut short")
    magic, kind, version, length = _PREFIX.unpack_from(data)
    expected = (_MAGIC, _kind(header_type))
    require((magic, kind) == expected, Check.FORMAT, f"the file is not a zkunlearn {name}")
    if not 1 <= version <= VERSION:
        raise InputError(f"the {name} has format version {version}; upgrade zkunlearn to read it")
    require(length <= MAX_HEADER_BYTES, Check.LIMITS, f"the {name}'s header is too long")
    start = _PREFIX.size + length
    require(start <= end, Check.FORMAT, f"the {name} is cut short")
    header = decode_header(data[_PREFIX.size : start], header_type)
    reason = f"the {name} has a field that format version {version} lacks"
    require(header.least_version() <= version, Check.FORMAT, reason)
    digest = hashlib.sha256(memoryview(data)[:end]).hexdigest()
    return Record(header, data[start:end], digest, data[end:])


def starts_as(path: Path, header_type: type[Header]) -> bool:
    """Whether a file begins as a record of this kind does. The rest of it is not read."""
    with path.open("rb") as file:
        return file.read(len(_MAGIC) + 1) == _MAGIC + _kind(header_type)


def decode_header(encoded: bytes, header_type: type[_H]) -> _H:
    """A header from its canonical JSON."""
    name = header_type.__name__.lower()
    try:
        header = msgspec.json.decode(encoded, type=header_type)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise Rejected(Check.FORMAT, f"the {name} is malformed: {str(error)[:200]}") from None
    require(header.encode() == encoded, Check.FORMAT, f"the {name}'s header is not canonical")
    return header


def _kind(header_type: type[Header]) -> bytes:
    return header_type.__name__[0].encode()
