"""All that may go on the log. Nothing here names a subject, or reveals anything of a record."""

from typing import Annotated

import msgspec
from msgspec import Meta

from ..envelope import Header
from ..errors import Check, Rejected, require
from ..records import Basis, Hex32, Outcome

Commitment = Annotated[str, Meta(pattern=r"^[0-9a-f]{96}$", max_length=96)]
MethodName = Annotated[str, Meta(pattern=r"^[a-z0-9+-]+$(?!\n)", max_length=32)]


class Stored(Header, frozen=True, tag="record"):
    """A record, as a perfectly hiding commitment to its hash."""

    commitment: Commitment


class Erased(Header, frozen=True, tag="erasure"):
    """An erasure, as the hash of its salted statement. Listing its records would link them."""

    statement: Hex32


class Enrolled(Header, frozen=True, tag="enrollment"):
    """A model whose enrollment the ledger has verified."""

    enrollment: Hex32


class Requested(Header, frozen=True, tag="request"):
    """A request, by its digest."""

    enrollment: Hex32
    request: Hex32


class Owed(Header, frozen=True, tag="owed"):
    """A model was trained on an erasure's records. `request` is None if none could be made."""

    statement: Hex32
    enrollment: Hex32
    request: Hex32 | None


class Certified(Header, frozen=True, tag="certificate"):
    """A certificate that the ledger has verified."""

    enrollment: Hex32
    step: Annotated[int, Meta(ge=1)]
    certificate: Hex32


class LoggedReport(Header, frozen=True):
    """What a receipt needs of a request's report. `basis` is the one that the chain bears out."""

    outcome: Outcome
    basis: Basis
    records: Hex32  # the request's hiding commitment


class Answered(Header, frozen=True, tag="answer", omit_defaults=True):
    """One of the requests that a verified certificate answers."""

    enrollment: Hex32
    request: Hex32
    certificate: Hex32
    report: LoggedReport | None = None  # None if the request states no outcome


class Retrained(Header, frozen=True, tag="retrained"):
    """The operator's word that a model is withdrawn, and that another takes its place, if any."""

    enrollment: Hex32
    successor: Hex32 | None


class Unlearned(Header, frozen=True, tag="unlearned"):
    """The same word, where the successor is this model after a method that has no certificate."""

    enrollment: Hex32
    successor: Hex32 | None
    method: MethodName


Entry = Stored | Erased | Enrolled | Requested | Owed | Certified | Answered | Retrained | Unlearned

_DECODER = msgspec.json.Decoder(Entry)


def decode_entry(data: bytes) -> Entry:
    """An entry from its one encoding."""
    try:
        entry = _DECODER.decode(data)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
        raise Rejected(Check.FORMAT, "the log holds an entry outside its schema") from None
    require(entry.encode() == data, Check.FORMAT, "the log holds an entry that is not canonical")
    return entry
