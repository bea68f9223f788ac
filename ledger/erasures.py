"""An erasure: fence, make each model's request, destroy the keys, log it.

The order matters, since a mask is computed from the data that shredding destroys. Each step can be
run again after a crash, by any process.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
from sqlalchemy import Connection, func, insert, select, update

from ..circuits.errors import InputError
from ..circuits.receipts import Statement, timestamp
from ..circuits.tlog.entries import Erased, Stored
from . import debts
from .errors import NotFound
from .messages import MAX_DEADLINE, Erasure, ErasureOrder
from .reading import checked_id, find
from .stores import log
from .stores.schema import entries, erasures, members, records
from .stores.together import Stores
from .storing import subject_tag

RETRY_SECONDS = 30.0


def begin(stores: Stores, order: ErasureOrder) -> str:
    """Fence the records, and return the erasure's id. Repeating an order returns the same one."""
    if (order.subject is None) == (order.record is None):
        raise InputError("name either a subject or a record to erase")
    if not 0 <= order.deadline <= MAX_DEADLINE:
        raise InputError(f"a deadline is 0 to {MAX_DEADLINE:.0f} seconds from now")
    deadline = time.time() + order.deadline
    with stores.writing() as db:
        if order.subject is not None:
            subject = subject_tag(stores, order.subject)
            erasure = fence(db, subject, None, deadline) or _without_records(db, subject, deadline)
            related = erasures.c.subject == subject
        else:
            row = find(db, order.record or "")
            erasure = row.erasure or fence(db, row.subject, row.entry, deadline)
            related = erasures.c.id == erasure
        later = erasures.c.entry.is_(None) & (erasures.c.deadline > deadline)
        db.execute(update(erasures).where(related, later).values(deadline=deadline, next_try=0))
    return str(erasure)


def fence(db: Connection, subject: bytes, entry: int | None, deadline: float) -> str | None:
    """Open an erasure for a subject's stored records, or for one of them, if there are any."""
    erasure = secrets.token_hex(16)
    target = records.c.subject == subject if entry is None else records.c.entry == entry
    marked = update(records).where(target, records.c.erasure.is_(None))
    if not db.execute(marked.values(erasure=erasure, subject=None)).rowcount:
        return None
    return _open(db, erasure, subject, entry is None, deadline)


def unfinished(db: Connection, erasure: str) -> list[Any]:
    """What must be shredded before this erasure is done: for a subject, its other erasures too."""
    row = find_erasure(db, erasure)
    related = erasures.c.subject == row.subject if row.whole_subject else erasures.c.id == row.id
    query = select(erasures).where(related, erasures.c.entry.is_(None))
    rows = [] if row.entry is not None else db.execute(query).all()
    return sorted(rows, key=lambda other: other.id == row.id)


def earlier(db: Connection, row: Any) -> list[Any]:
    """For a whole subject's erasure, that subject's erasures before it. Its receipt covers them."""
    logged = erasures.c.entry.is_not(None) if row.entry is None else erasures.c.entry < row.entry
    query = select(erasures).where(erasures.c.subject == row.subject, logged)
    return list(db.execute(query.order_by(erasures.c.entry))) if row.whole_subject else []


def statement_of(row: Any) -> Statement:
    """A shredded erasure's."""
    return msgspec.json.decode(row.statement, type=Statement)


def status(db: Connection, erasure: str) -> Erasure:
    """Whether an erasure's records are shredded."""
    row = find_erasure(db, erasure)
    return Erasure(row.id, row.entry is not None)


def find_erasure(db: Connection, erasure: str) -> Any:
    """An erasure's row."""
    row = db.execute(
        select(erasures).where(erasures.c.id == checked_id(erasure, "erasure"))
    ).first()
    if row is None:
        raise NotFound(f"there is no erasure {erasure}")
    return row


def due(db: Connection, *, all_of_them: bool = False) -> list[str]:
    """The unfinished erasures that no server has taken, or that are past their deadline."""
    now, query = time.time(), select(erasures.c.id).where(erasures.c.entry.is_(None))
    ready = (erasures.c.next_try <= now) | (erasures.c.deadline <= now)
    return list(db.scalars((query if all_of_them else query.where(ready)).order_by("deadline")))


def take(stores: Stores, erasure: str, seconds: float, *, own: bool = False) -> bool:
    """Keep servers off an erasure for a while. False if another has it."""
    now, query = time.time(), update(erasures).where(erasures.c.id == erasure)
    with stores.writing() as db:
        free = query if own else query.where(erasures.c.next_try <= now)
        return bool(db.execute(free.values(next_try=now + seconds)).rowcount)


def shred(stores: Stores, erasure: str) -> None:
    """Destroy the keys and the ciphertext, and log that, with all that the models are owed."""
    with stores.writing() as db:
        if (row := find_erasure(db, erasure)).entry is not None:
            return
        own = select(records, entries.c.data).join(entries, entries.c.number == records.c.entry)
        rows = db.execute(own.where(records.c.erasure == erasure).order_by(records.c.entry)).all()
        destroy(stores, db, rows)
        exported = select(func.count(members.c.dataset.distinct())).where(
            members.c.record.in_(select(records.c.entry).where(records.c.erasure == erasure))
        )
        statement = Statement(
            erasure=erasure,
            salt=secrets.token_hex(32),
            time=timestamp(),
            records=tuple(
                (r.entry, msgspec.json.decode(r.data, type=Stored).commitment) for r in rows
            ),
            exports=db.scalar(exported) or 0,
            models=tuple(debts.trained_models(db, erasure)),
            earlier=tuple(statement_of(other).digest() for other in earlier(db, row)),
        )
        (index,) = log.append(db, [Erased(statement.digest())])
        done = {"statement": statement.encode(), "entry": index}
        db.execute(update(erasures).where(erasures.c.id == erasure).values(done))
        made = debts.decided(db, erasure)
        for enrollment in statement.models:
            debts.log_debt(db, statement, enrollment, made.get(enrollment))


def destroy(stores: Stores, db: Connection, rows: Iterable[Any]) -> None:
    """Destroy these records' keys, and then their ciphertext."""
    by_blob: dict[str, list[Any]] = defaultdict(list)
    for row in rows:
        by_blob[row.blob].append(row)
    stores.keys.destroy([(row.id, row.slot) for own in by_blob.values() for row in own])
    needed = select(func.count()).select_from(
        records.outerjoin(erasures, erasures.c.id == records.c.erasure)
    )
    for blob, own in by_blob.items():
        others = records.c.blob == blob, records.c.id.not_in([row.id for row in own])
        if db.scalar(needed.where(*others, erasures.c.entry.is_(None))):
            stores.blobs.blank(blob, [(row.start, row.length) for row in own])
        else:
            stores.blobs.delete(blob)


def _open(db: Connection, erasure: str, subject: bytes, whole: bool, deadline: float) -> str:
    row = {"id": erasure, "subject": subject, "whole_subject": whole, "deadline": deadline}
    db.execute(insert(erasures).values(row | {"next_try": 0}))
    log.note_change(db)
    return erasure


def _without_records(db: Connection, subject: bytes, deadline: float) -> str:
    """The subject's last erasure or, if that took a single record, a new one that sums them up."""
    order = erasures.c.entry.desc().nulls_first(), erasures.c.whole_subject.desc()
    last = db.execute(
        select(erasures).where(erasures.c.subject == subject).order_by(*order)
    ).first()
    if last is None:
        raise NotFound("the ledger has no record of this subject; check the id")
    return (
        last.id if last.whole_subject else _open(db, secrets.token_hex(16), subject, True, deadline)
    )
