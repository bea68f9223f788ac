"""Reading records."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select

from ..circuits.receipts import Opening
from ..circuits.tlog.entries import Stored
from .errors import Gone, NotFound, Unavailable
from .sealing import unseal
from .stores import log
from .stores.schema import records
from .stores.together import Stores

_RECHECK_CHUNKS = 8  # a long read looks this often whether an erasure has begun
_BY_ID = select(records).where(records.c.id == bindparam("id"))


def checked_id(text: str, kind: str, digits: int = 32) -> str:
    """An id in its stored form. The error does not quote it, as it may be a mistyped subject."""
    if not re.fullmatch(f"[0-9a-fA-F]{{{digits}}}", text):
        raise NotFound(f"there is no such {kind}: its id has {digits} hex digits")
    return text.lower()


def find(db: Connection, record: str) -> Any:
    """A record's row, shredded or not."""
    row = db.execute(_BY_ID, {"id": checked_id(record, "record")}).one_or_none()
    if row is None:
        raise NotFound(f"there is no record {record}")
    return row


def open_record(stores: Stores, record: str) -> tuple[int, Iterator[bytes]]:
    """A record's size and bytes."""

    def live() -> Any:
        with stores.database.reading() as db:
            return _unfenced(find(db, record))

    def stream(pieces: Iterator[bytes]) -> Iterator[bytes]:
        for count, piece in enumerate(pieces, start=1):
            if count % _RECHECK_CHUNKS == 0:
                live()
            yield piece

    row = live()
    try:
        return row.size, stream(next(unsealed(stores, [row]))[1])
    except Unavailable:
        live()  # a shred may have overtaken this read
        raise


def unsealed(stores: Stores, rows: Sequence[Any]) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each record's blind and bytes, whether or not it is fenced."""
    for row, key in zip(rows, stores.keys.get([(r.id, r.slot) for r in rows]), strict=True):
        if key is None:
            raise Gone(f"record {row.id} is gone: its key has been destroyed")
        yield unseal(row.id, key, stores.blobs.read(row.blob, (row.start, row.length)))


def opening_of(stores: Stores, db: Connection, rows: Sequence[Any]) -> list[Opening]:
    """The records' openings, without proofs."""
    openings = []
    for row, (blind, _) in zip(rows, unsealed(stores, [*map(_unfenced, rows)]), strict=True):
        entry = log.entry(db, row.entry)
        assert isinstance(entry, Stored)
        openings.append(Opening(1, row.id, row.entry, entry.commitment, blind, None))
    return openings


def _unfenced(row: Any) -> Any:
    if row.erasure is not None:
        raise Gone(f"record {row.id} is gone: it has been shredded, or is being erased")
    return row
