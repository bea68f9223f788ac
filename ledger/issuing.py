"""Issuing an erasure's current receipt."""

from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection

from ..circuits.receipts import ModelProofs, Receipt, Section, timestamp
from ..circuits.tlog.entries import Answered, Owed, Retrained, Unlearned
from . import debts, erasures
from .errors import Pending
from .stores import log
from .stores.together import Signed, Stores


def receipt(stores: Stores, erasure: str) -> Receipt:
    """What has been done so far, with a proof of each entry under one checkpoint."""
    with stores.database.reading() as db:
        if (row := erasures.find_erasure(db, erasure)).entry is None:
            raise Pending(f"erasure {row.id} is fenced, and has no receipt until it is shredded")
        found = [(own, debts.of_erasure(db, own.id)) for own in (*erasures.earlier(db, row), row)]
    indexes = (max(debt.entry, debt.settlement or 0) for _, owed in found for debt in owed)
    with stores.signed(covering=max([row.entry, *indexes])) as (db, signed):
        *earlier, last = (_section(db, signed, *item) for item in found)
    draft = Receipt(2, timestamp(), last.statement, last.proof, last.models, tuple(earlier), b"")
    return replace(draft, signature=signed.signer.private.sign(draft.signed_bytes()))


def _section(db: Connection, signed: Signed, row: Any, owed: list[Any]) -> Section:
    models = []
    for debt in owed:
        entry, settled = (
            log.entry(db, debt.entry),
            debt.settlement and log.entry(db, debt.settlement),
        )
        assert isinstance(entry, Owed)
        assert isinstance(settled, Answered | Retrained | Unlearned | None)
        proof = debt.settlement and signed.proof(debt.settlement)
        model = ModelProofs(entry, signed.proof(debt.entry), settled, proof)
        if model.report is not None:
            trained = debts.trained_records(db, row.id, entry.enrollment)
            model = replace(model, records=tuple(record.entry for record in trained))
        models.append(model)
    return Section(erasures.statement_of(row), signed.proof(row.entry), tuple(models))
