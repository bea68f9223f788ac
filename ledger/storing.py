"""Writing records: ciphertext first, then keys, then one transaction for rows and log entries."""

import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, insert, select

from ..circuits.errors import InputError
from ..circuits.receipts import Opening, record_commitment
from ..circuits.tlog.entries import Stored
from .errors import Conflict, TooLarge, Unavailable
from .messages import MAX_BATCH, MAX_SUBJECT, NewRecord
from .reading import opening_of
from .sealing import Sealing
from .stores import log
from .stores.database import chunks
from .stores.schema import erasures, records
from .stores.together import Intent, Stores

_PACK_BYTES = 2**20  # small records share a blob of at most this size, and so one sync
_OVERLAPPING = select(erasures.c.subject).where(
    erasures.c.whole_subject, erasures.c.entry.is_(None) | (erasures.c.entry >= bindparam("begun"))
)


@dataclass(frozen=True)
class _Placed:
    sealed: Sealing
    subject: bytes
    blob: str
    start: int


def subject_tag(stores: Stores, subject: str) -> bytes:
    """What stands for a subject in the database."""
    if not 0 < len(subject) <= MAX_SUBJECT:
        raise InputError(f"a subject id has 1 to {MAX_SUBJECT} characters")
    return stores.tag("subject", subject)


def put_stream(stores: Stores, subject: str, data: Iterable[bytes], key: str | None) -> Opening:
    """Store one record of any size. Its upload holds no lock."""
    placed = _Placed(Sealing(), subject_tag(stores, subject), _blob_name(), 0)
    begun = _log_size(stores)
    stores.blobs.write(placed.blob, placed.sealed.encrypt(data))
    return _commit(stores, [placed], key, begun)[0]


def put_batch(stores: Stores, batch: Sequence[NewRecord], key: str | None) -> list[Opening]:
    """Store all of these records, or none."""
    if len(batch) > MAX_BATCH:
        raise TooLarge(f"a batch has at most {MAX_BATCH:,} records; send several")
    tags = {subject: subject_tag(stores, subject) for subject in {r.subject for r in batch}}
    placed, pack, blob, begun = [], bytearray(), _blob_name(), _log_size(stores)
    for record in batch:
        sealed = Sealing()
        ciphertext = b"".join(sealed.encrypt([record.data]))
        if pack and len(pack) + len(ciphertext) > _PACK_BYTES:
            stores.blobs.write(blob, [bytes(pack)])
            pack, blob = bytearray(), _blob_name()
        placed.append(_Placed(sealed, tags[record.subject], blob, len(pack)))
        pack += ciphertext
    if not placed:
        return []
    stores.blobs.write(blob, [bytes(pack)])
    return _commit(stores, placed, key, begun)


def blob_age(name: str) -> float | None:
    """The seconds since a blob of ciphertext was begun, or None for any other blob."""
    kind, _, rest = name.partition("-")
    begun = rest.partition("-")[0]
    return time.time() - int(begun) if kind == "records" and begun.isdecimal() else None


def _blob_name() -> str:
    return f"records-{int(time.time())}-{secrets.token_hex(16)}"


def _log_size(stores: Stores) -> int:
    with stores.database.reading() as db:
        return log.position(db).size


def _commit(stores: Stores, placed: list[_Placed], key: str | None, begun: int) -> list[Opening]:
    blobs, intended = sorted({item.blob for item in placed}), False
    marks = [stores.tag(f"idempotency {k}", key) if key else None for k in range(len(placed) + 1)]
    try:
        with stores.writing() as db:
            if key and (earlier := _repeated(stores, db, placed, marks)):
                return earlier
            if trouble := log.position(db).trouble:
                raise Unavailable(
                    f"no records are taken ({trouble}); run `zkunlearn ledger recover`"
                )
            _check_fence(db, {item.subject for item in placed}, begun)
            slots = stores.keys.reserve(len(placed))
            places = [(item.sealed.id, slot) for item, slot in zip(placed, slots, strict=True)]
            stores.intend(db, Intent(places, blobs))
            intended = True
            stores.keys.add(places, [item.sealed.key for item in placed])
            indexes = _log_shuffled(db, placed)
            db.execute(insert(records), list(map(_row, placed, indexes, slots, marks)))
    finally:
        for blob in [] if intended else blobs:
            stores.blobs.delete(blob)
    return [
        Opening(1, item.sealed.id, index, item.sealed.commitment, item.sealed.blind, None)
        for item, index in zip(placed, indexes, strict=True)
    ]


def _log_shuffled(db: Connection, placed: list[_Placed]) -> list[int]:
    """In the order of their random ids, so that neighbours in a batch are none on the log."""
    order = sorted((item.sealed for item in placed), key=lambda sealed: sealed.id)
    indexes = log.append(db, [Stored(sealed.commitment) for sealed in order])
    by_id = dict(zip((sealed.id for sealed in order), indexes, strict=True))
    return [by_id[item.sealed.id] for item in placed]


def _row(item: _Placed, index: int, slot: int, mark: bytes | None) -> dict[str, object]:
    sealed = item.sealed
    place = {"blob": item.blob, "start": item.start, "length": sealed.length, "size": sealed.size}
    names = {"id": sealed.id, "subject": item.subject, "idempotency": mark}
    return {"entry": index, "slot": slot, **names, **place}


def _check_fence(db: Connection, subjects: set[bytes], begun: int) -> None:
    """Refuse a write that overlaps its subject's erasure, even one that has ended by now."""
    if not subjects.isdisjoint(db.scalars(_OVERLAPPING, {"begun": begun}).all()):
        raise Conflict("a subject of this write is being erased; nothing was stored")


def _repeated(
    stores: Stores, db: Connection, placed: list[_Placed], marks: list[bytes | None]
) -> list[Opening]:
    """The openings of the write that first used this idempotency key, if there was one."""
    found = {
        row.idempotency: row
        for piece in chunks(marks)
        for row in db.execute(select(records).where(records.c.idempotency.in_(piece)))
    }
    if not found:
        return []
    differs = Conflict("this idempotency key was used for other records; choose a new one")
    if found.keys() != set(marks[:-1]):
        raise differs
    rows = [found[mark] for mark in marks[:-1]]
    openings = opening_of(stores, db, rows)
    for item, row, opening in zip(placed, rows, openings, strict=True):
        same = record_commitment(item.sealed.digest, opening.blind) == opening.commitment
        if not same or row.subject != item.subject:
            raise differs
    return openings
