"""Which models each erasure is owed, by the lineage."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import Connection, Select, delete, func, insert, select

from ..circuits.errors import InputError
from ..circuits.receipts import Statement, erasure_commitment
from ..circuits.tlog.entries import Owed, Stored
from .messages import MAX_PAGE, Debt
from .stores import log
from .stores.schema import debts, entries, erasures, lineage, members, models, records, requests

_TRAINED = records.join(members, members.c.record == records.c.entry).join(
    lineage, lineage.c.dataset == members.c.dataset
)
_SETTLEMENT = func.coalesce(requests.c.answer, models.c.withdrawal)


def trained_models(db: Connection, erasure: str) -> list[str]:
    """The models that were trained on any of an erasure's records."""
    query = select(lineage.c.enrollment).select_from(_TRAINED).where(records.c.erasure == erasure)
    return sorted(db.scalars(query.distinct()))


def trained_records(db: Connection, erasure: str, enrollment: str) -> list[Any]:
    """An erasure's records that one model was trained on."""
    own = records.c.erasure == erasure, lineage.c.enrollment == enrollment
    query = select(records).select_from(_TRAINED).where(*own).distinct()
    return list(db.execute(query.order_by(records.c.entry)))


def records_commitment(db: Connection, erasure: str, enrollment: str) -> str:
    """The commitment by which a model's request names the erased records that it was trained on."""
    logged = _TRAINED.join(entries, entries.c.number == records.c.entry)
    own = records.c.erasure == erasure, lineage.c.enrollment == enrollment
    rows = db.execute(select(records.c.entry, entries.c.data).select_from(logged).where(*own))
    found = {row.entry: msgspec.json.decode(row.data, type=Stored).commitment for row in rows}
    return erasure_commitment(erasure, enrollment, found.items())


def pending_requests(db: Connection, enrollment: str) -> list[str]:
    """The requests that a model is owed for, and that no logged certificate answers."""
    query = select(requests.c.digest).join(debts, debts.c.request == requests.c.digest)
    unanswered = requests.c.enrollment == enrollment, requests.c.answer.is_(None)
    return sorted(db.scalars(query.where(*unanswered).distinct()))


def decided(db: Connection, erasure: str) -> dict[str, str | None]:
    """For each model that has had its turn, its request, or None if none can be made."""
    rows = db.execute(select(debts.c.enrollment, debts.c.request).where(debts.c.erasure == erasure))
    return {row.enrollment: row.request for row in rows}


def record(
    db: Connection, erasure: str, enrollment: str, request: str | None, entry: int | None = None
) -> None:
    """Set what a model is owed for an erasure."""
    db.execute(delete(debts).where(debts.c.erasure == erasure, debts.c.enrollment == enrollment))
    values = {"erasure": erasure, "enrollment": enrollment, "request": request, "entry": entry}
    db.execute(insert(debts).values(values))


def log_debt(db: Connection, statement: Statement, enrollment: str, request: str | None) -> None:
    """Put a debt on the log."""
    (index,) = log.append(db, [Owed(statement.digest(), enrollment, request)])
    record(db, statement.erasure, enrollment, request, index)


def add_lineage(db: Connection, enrollment: str, datasets: Collection[str]) -> None:
    """A model was trained on these data sets, and maybe on records that have been erased since.

    No request that was made so far covers those records, so their erasures are owed afresh.
    """
    own = lineage.c.enrollment == enrollment, records.c.erasure.is_not(None)
    erased = select(records.c.entry, records.c.erasure).select_from(_TRAINED).where(*own)
    before = set(db.execute(erased))
    for dataset in datasets:
        db.execute(insert(lineage).values(dataset=dataset, enrollment=enrollment))
    found = {row.erasure for row in set(db.execute(erased)) - before}
    for erasure in sorted(found):
        if data := db.scalar(select(erasures.c.statement).where(erasures.c.id == erasure)):
            log_debt(db, msgspec.json.decode(data, type=Statement), enrollment, None)
        else:  # still fenced, so its request can be made again
            made = debts.c.erasure == erasure, debts.c.enrollment == enrollment
            db.execute(delete(debts).where(*made))


def of_erasure(db: Connection, erasure: str) -> list[Any]:
    """Rows with the log's indexes of each debt (`entry`) and of what settles it (`settlement`)."""
    return list(db.execute(_logged().where(debts.c.erasure == erasure)))


def unsettled(db: Connection, enrollment: str | None, after: int, limit: int) -> list[Debt]:
    """The debts that follow the number `after`."""
    if not 1 <= limit <= MAX_PAGE or not -1 <= after < 2**62:
        raise InputError(f"a page has 1 to {MAX_PAGE} debts, after the number of an earlier one")
    query = _logged().where(_SETTLEMENT.is_(None), debts.c.entry > after).limit(limit)
    rows = db.execute(
        query if enrollment is None else query.where(debts.c.enrollment == enrollment)
    )
    return [Debt(row.entry, row.enrollment, row.request) for row in rows]


def shared(db: Connection, enrollment: str, successor: str) -> bool:
    """Whether the successor is still owed for an erasure that the model is owed for."""
    owed = _logged().where(_SETTLEMENT.is_(None))
    first, second = (
        {row.erasure for row in db.execute(owed.where(debts.c.enrollment == model))}
        for model in (enrollment, successor)
    )
    return not first.isdisjoint(second)


def _logged() -> Select[Any]:
    return (
        select(debts, _SETTLEMENT.label("settlement"))
        .join(models, models.c.enrollment == debts.c.enrollment)
        .outerjoin(requests, requests.c.digest == debts.c.request)
        .where(debts.c.entry.is_not(None))
        .order_by(debts.c.entry)
    )
