"""The hiding commitment by which a request names its records, and the opening that undoes it."""

import secrets
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import ClassVar, Literal

from .errors import InputError
from .files import StrPath
from .receipts import Document
from .records import Hex32


class RecordsOpening(Document, frozen=True):
    """The secret that ties a request to its records. It never goes into the evidence.

    Whoever holds it can test a guess of any of those records, so it is personal data.
    """

    newest_version: ClassVar[int] = 2
    noun: ClassVar[str] = "opening of a request"

    version: Literal[2]
    salt: Hex32
    records: tuple[Hex32, ...]  # each record's salted digest, sorted, and without repeats

    def commitment(self) -> str:
        """The value that the request's report holds."""
        content = bytes.fromhex(self.salt + "".join(self.records))
        return sha256(b"zkunlearn request records 2\0" + content).hexdigest()


def commit_records(digests: Iterable[bytes]) -> tuple[str, RecordsOpening]:
    """Commit to the records with these digests, in whatever order, under a fresh salt."""
    salt = secrets.token_hex(32)
    records = sorted({salted_digest(salt, digest) for digest in digests})
    if not records:
        raise InputError("the forget data is empty; give some records")
    opening = RecordsOpening(2, salt, tuple(records))
    return opening.commitment(), opening


def salted_digest(salt: str, digest: bytes) -> str:
    """How an opening with this salt lists the record with this digest."""
    return sha256(b"zkunlearn request record 2\0" + bytes.fromhex(salt) + digest).hexdigest()


def opening_path(request: StrPath) -> Path:
    """Where the opening of a request file is kept: beside it, as FILE.opening.json."""
    return Path(f"{Path(request)}.opening.json")
