"""C2SP signed-note, tlog-checkpoint and tlog-proof, with Ed25519 keys."""

import base64
import binascii
import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ..errors import Check, InputError, Rejected, require
from ..files import StrPath, read_capped
from .merkle import check_inclusion, leaf_hash

MAX_NOTE_BYTES = 2**17
NAME = r"[^\s+\x00-\x1f]{1,200}"

_NUMBER, _HASH = r"0|[1-9][0-9]{0,18}", r"[A-Za-z0-9+/]{43}="
_KEY = re.compile(rf"({NAME})\+([0-9a-f]{{8}})\+([A-Za-z0-9+/]{{44}})")
_SIGNATURE = re.compile(rf"\u2014 ({NAME}) ([A-Za-z0-9+/=]+)")
_CHECKPOINT = re.compile(rf"([^\n]+)\n({_NUMBER})\n({_HASH})\n(?:[^\n]+\n)*")
_PROOF_HEADER = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(
    rf"{re.escape(_PROOF_HEADER)}\n(?:extra \S+\n)?index ({_NUMBER})\n((?:{_HASH}\n){{0,64}})\n"
)


@dataclass(frozen=True)
class Checkpoint:
    """A log's size and root."""

    size: int
    root: bytes


@dataclass(frozen=True)
class LogKey:
    """A log's origin and public key. Its text is the verifier key that Go's `sumdb/note` reads."""

    origin: str
    public: bytes

    @classmethod
    def load(cls, key: "LogKey | StrPath") -> "LogKey":
        """From a key, its text or its file."""
        if isinstance(key, LogKey):
            return key
        if isinstance(key, str) and (parsed := cls._parse(key)):
            return parsed
        if parsed := cls._parse(
            read_capped(Path(key), 4096).decode("utf-8-sig", "replace").strip()
        ):
            return parsed
        raise InputError(f"{key} is not a log's public key; give the ledger's log.pub")

    @classmethod
    def _parse(cls, text: str) -> Self | None:
        match = _KEY.fullmatch(text)
        key = match and cls(match[1], base64.b64decode(match[3])[1:])
        return key if str(key) == text else None

    @property
    def id(self) -> bytes:
        """Tells this key's signatures from others in a note."""
        return sha256(self.origin.encode() + b"\n\1" + self.public).digest()[:4]

    def __str__(self) -> str:
        return "+".join([self.origin, self.id.hex(), _encode(b"\1" + self.public)])

    def check(self, signature: bytes, message: bytes) -> None:
        """Reject unless this key signed the message."""
        try:
            Ed25519PublicKey.from_public_bytes(self.public).verify(signature, message)
        except InvalidSignature:
            raise Rejected(Check.LOG_SIGNATURE, "the signature is not this log's") from None


@dataclass(frozen=True)
class LogSigner:
    """A log's private key."""

    origin: str
    private: Ed25519PrivateKey

    @property
    def key(self) -> LogKey:
        """Its public half."""
        return LogKey(self.origin, self.private.public_key().public_bytes_raw())

    def sign(self, checkpoint: Checkpoint) -> str:
        """The checkpoint as a signed note."""
        text = f"{self.origin}\n{checkpoint.size}\n{_encode(checkpoint.root)}\n"
        signature = self.key.id + self.private.sign(text.encode())
        return f"{text}\n\u2014 {self.origin} {_encode(signature)}\n"


def open_checkpoint(note: str, key: LogKey) -> Checkpoint:
    """The checkpoint in a note that this key signed. Others' signatures are ignored."""
    text, _, block = note.rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line) for line in block.split("\n")[:-1]]
    plain = len(note) <= MAX_NOTE_BYTES and not re.search(
        r"[\x00-\x09\x0b-\x1f\ud800-\udfff]", note
    )
    require(plain and block.endswith("\n") and all(lines), Check.FORMAT, "this is no signed note")
    signatures = [_decode(line[2]) for line in lines if line and line[1] == key.origin]
    ours = [signature[4:] for signature in signatures if signature[:4] == key.id]
    require(ours, Check.LOG_SIGNATURE, "the checkpoint is not signed by this log")
    for signature in ours:
        key.check(signature, f"{text}\n".encode())
    match = _CHECKPOINT.fullmatch(f"{text}\n")
    if not match or match[1] != key.origin:
        raise Rejected(Check.LOG_SIGNATURE, "the note is not a checkpoint of this log")
    return Checkpoint(int(match[2]), _decode(match[3]))


def format_proof(index: int, hashes: Sequence[bytes], note: str) -> str:
    """A tlog-proof."""
    return "\n".join([_PROOF_HEADER, f"index {index}", *map(_encode, hashes), "", note])


def check_proof(proof: str, entry: bytes, key: LogKey) -> tuple[int, Checkpoint]:
    """The index at which a tlog-proof shows the entry, and the checkpoint that it is under."""
    if not (match := _PROOF.match(proof)):
        raise Rejected(Check.FORMAT, "this is no tlog-proof")
    index, checkpoint = int(match[1]), open_checkpoint(proof[match.end() :], key)
    hashes = [_decode(line) for line in match[2].split()]
    check_inclusion(index, checkpoint.size, leaf_hash(entry), hashes, checkpoint.root)
    return index, checkpoint


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decode(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except binascii.Error:
        raise Rejected(Check.FORMAT, "a note holds malformed base64") from None
