"""Exports. Which records a data set holds is the first half of the lineage."""

import secrets
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Text, func, insert, literal, select

from ..circuits.errors import InputError
from .errors import Gone, NotFound, TooLarge, Unavailable
from .messages import MAX_NAMED, MAX_PAGE, Dataset, Item, Page, Selection
from .reading import checked_id, find, open_record, unsealed
from .stores import log
from .stores.database import chunks
from .stores.schema import datasets, members, records
from .stores.together import Stores
from .storing import subject_tag

_INLINE_BYTES = 2**16


def create(stores: Stores, selection: Selection) -> Dataset:
    """Fix a set of records that are not being erased."""
    subjects, ids = set(selection.subjects or ()), set(selection.records or ())
    if len(subjects) + len(ids) > MAX_NAMED:
        raise TooLarge(f"name at most {MAX_NAMED:,} subjects and records")
    dataset, live = secrets.token_hex(16), records.c.erasure.is_(None)
    tags, ids = [subject_tag(stores, s) for s in subjects], {checked_id(r, "record") for r in ids}
    with stores.writing() as db:
        if selection.subjects is None and selection.records is None:
            everything = select(literal(dataset, Text), records.c.entry).where(live)
            db.execute(insert(members).from_select(["dataset", "record"], everything))
        elif chosen := _named(db, records.c.subject, tags) | _named(db, records.c.id, [*ids]):
            db.execute(insert(members), [{"dataset": dataset, "record": k} for k in sorted(chosen)])
        if not (count := db.scalar(select(func.count()).where(members.c.dataset == dataset))):
            raise NotFound("no stored record matches, so there is nothing to export")
        log.note_change(db)
        db.execute(insert(datasets).values(id=dataset))
    return Dataset(dataset, count)


def page(stores: Stores, dataset: str, after: int, limit: int) -> Page:
    """The records that follow the cursor `after`, less those that have been erased since."""
    if not 1 <= limit <= MAX_PAGE or not -1 <= after < 2**62:
        raise InputError(f"a page has 1 to {MAX_PAGE} records, after a cursor of an earlier page")
    with stores.database.reading() as db:
        rows = db.execute(
            select(records)
            .join(members, members.c.record == records.c.entry)
            .where(members.c.dataset == existing(db, dataset), members.c.record > after)
            .where(records.c.erasure.is_(None))
            .order_by(members.c.record)
            .limit(limit)
        ).all()
    return Page(list(_items(stores, list(rows))), rows[-1].entry if len(rows) == limit else None)


def open_member(stores: Stores, dataset: str, record: str) -> tuple[int, Iterator[bytes]]:
    """A record's size and bytes, if the data set holds it."""
    with stores.database.reading() as db:
        pair = (
            members.c.dataset == existing(db, dataset),
            members.c.record == find(db, record).entry,
        )
        if db.execute(select(members).where(*pair)).first() is None:
            raise NotFound(f"the data set does not hold record {record}")
    return open_record(stores, record)


def existing(db: Connection, dataset: str) -> str:
    """A data set's id, if there is one."""
    found = db.scalar(select(datasets.c.id).where(datasets.c.id == checked_id(dataset, "data set")))
    if found is None:
        raise NotFound(f"there is no data set {dataset}; an export makes one")
    return found


def _named(db: Connection, column: Any, values: list[Any]) -> set[int]:
    query = select(column, records.c.entry, records.c.erasure)
    rows = [row for piece in chunks(values) for row in db.execute(query.where(column.in_(piece)))]
    if missing := len(values) - len({row[0] for row in rows}):
        raise NotFound(f"{missing} of the named subjects or records are not in the ledger")
    return {row.entry for row in rows if row.erasure is None}


def _items(stores: Stores, rows: list[Any]) -> Iterator[Item]:
    small = [row for row in rows if row.size <= _INLINE_BYTES]
    try:
        data = [b"".join(pieces) for _, pieces in unsealed(stores, small)]
        yield from map(Item, (row.id for row in small), data)
        yield from (Item(row.id, None) for row in rows if row.size > _INLINE_BYTES)
    except (Gone, Unavailable):  # perhaps a shred overtook this page: each read will tell
        yield from (Item(row.id, None) for row in rows)
