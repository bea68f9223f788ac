"""What a contributor is handed: a record's opening, and an erasure's receipt. Both are JSON."""

import time
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import msgspec
from msgspec import Meta

from .envelope import Header
from .errors import Check, InputError, Rejected
from .files import StrPath, read_capped
from .records import Hex32, Time
from .sumcheck.pedersen import commit_scalar
from .tlog.entries import Answered, Commitment, LoggedReport, Owed, Retrained, Unlearned

MAX_RECEIPT_BYTES = 2**28

Id = Annotated[str, Meta(pattern="^[0-9a-f]{32}$", max_length=32)]
Index = Annotated[int, Meta(ge=0, le=2**62)]


def timestamp(seconds_from_now: float = 0) -> str:
    """In UTC."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds_from_now))


class Document(Header, frozen=True):
    """A file that people keep and pass on, so any white space will do."""

    newest_version: ClassVar[int] = 1
    noun: ClassVar[str]  # what errors call it

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """From its file."""
        try:
            text = read_capped(Path(path), MAX_RECEIPT_BYTES).decode("utf-8-sig")
            version = msgspec.json.decode(text, type=_Versioned).version
            if not 1 <= version <= cls.newest_version:
                raise InputError(f"{path} has format version {version}; upgrade zkunlearn")
            return msgspec.json.decode(text, type=cls)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
            raise Rejected(Check.FORMAT, f"{path} is no {cls.noun}: {str(error)[:200]}") from None

    def text(self) -> bytes:
        """Its file's contents."""
        return msgspec.json.format(self.encode(), indent=1) + b"\n"


class _Versioned(msgspec.Struct):
    version: int


class Opening(Document, frozen=True):
    """Ties a record to its entry on the log. With the record, it undoes the commitment's hiding."""

    noun: ClassVar[str] = "opening"

    version: Literal[1]
    record: Id
    index: Index
    commitment: Commitment
    blind: Hex32
    proof: str | None  # a tlog-proof; a batch's openings come without


def record_commitment(digest: bytes, blind: str) -> str:
    """The commitment to a record with this SHA-256 digest."""
    return commit_scalar(int.from_bytes(digest, "big"), int(blind, 16)).to_compressed_bytes().hex()


class Statement(Header, frozen=True):
    """The ledger's word that it shredded these records. The log holds only its digest."""

    erasure: Id
    salt: Hex32
    time: Time
    records: tuple[tuple[Index, Commitment], ...]
    exports: Index  # data sets that held any of the records
    models: tuple[Hex32, ...]  # known at that time to be trained on any of them
    earlier: tuple[Hex32, ...]  # for a whole subject, the digests of its earlier statements

    def digest(self) -> str:
        """What the log holds."""
        return sha256(b"zkunlearn erasure 1\0" + self.encode()).hexdigest()


def erasure_commitment(erasure: str, enrollment: str, records: Iterable[tuple[int, str]]) -> str:
    """How a ledger's request commits to its records: by their indexes and commitments on the log.

    Those hide the records perfectly, so nobody can test a guess of one without its opening. The
    erasure's random id, which is not on the log, keeps the public from linking them to each other.
    """
    content = msgspec.json.encode([erasure, enrollment, sorted(records)])
    return sha256(b"zkunlearn erased records 2\0" + content).hexdigest()


class ModelProofs(Header, frozen=True, omit_defaults=True):
    """The entry by which a model is owed, and the one that settles it, with their tlog-proofs.

    If the answered request commits to its records, `records` has their indexes on the log.
    """

    owed: Owed
    owed_proof: str
    settled: Answered | Retrained | Unlearned | None
    settled_proof: str | None
    records: tuple[Index, ...] | None = None

    @property
    def report(self) -> LoggedReport | None:
        """What the answered request states, if there is one and it has a report."""
        return self.settled.report if isinstance(self.settled, Answered) else None

    def least_version(self) -> int:
        """A report and its records need format version 2."""
        return 1 if self.report is None and self.records is None else 2


class Section(Header, frozen=True):
    """One erasure: its statement, the tlog-proof of its entry, and its models."""

    statement: Statement
    proof: str
    models: tuple[ModelProofs, ...]


class Receipt(Document, frozen=True):
    """Where an erasure stood at `time`."""

    newest_version: ClassVar[int] = 2
    noun: ClassVar[str] = "receipt"

    version: Literal[1, 2]
    time: Time
    statement: Statement
    proof: str
    models: tuple[ModelProofs, ...]
    earlier: tuple[Section, ...]
    signature: bytes

    @property
    def sections(self) -> tuple[Section, ...]:
        """The earlier erasures, and this one."""
        return *self.earlier, Section(self.statement, self.proof, self.models)

    @property
    def all_models(self) -> list[ModelProofs]:
        """Of all sections. A model is listed once for each erasure that it was trained on."""
        return [model for section in self.sections for model in section.models]

    @property
    def records(self) -> list[tuple[int, str]]:
        """Of all sections."""
        return [record for section in self.sections for record in section.statement.records]

    def least_version(self) -> int:
        """The version that its models need."""
        return max((model.least_version() for model in self.all_models), default=1)

    def signed_bytes(self) -> bytes:
        """What the log's key signs. A note holds no zero byte, so this is never a checkpoint."""
        unsigned = msgspec.structs.replace(self, signature=b"")
        return b"zkunlearn receipt 1\0" + sha256(unsigned.encode()).digest()
