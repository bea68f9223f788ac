"""Issuing an erasure's current receipt."""

import msgspec

from ..circuits.receipts import ModelProofs, Receipt, Statement, timestamp
from ..circuits.tlog.entries import Answered, Owed, Retrained
from . import debts
from .erasures import find_erasure
from .errors import Pending
from .stores import log
from .stores.together import Stores


def receipt(stores: Stores, erasure: str) -> Receipt:
    """What has been done so far, with a proof of each entry under one checkpoint."""
    with stores.database.reading() as db:
        row = find_erasure(db, erasure)
        owed = debts.of_erasure(db, row.id)
    if row.entry is None:
        raise Pending(f"erasure {row.id} is fenced, and has no receipt until it is shredded")
    last = max([row.entry, *(max(debt.entry, debt.settlement or 0) for debt in owed)])
    with stores.signed(covering=last) as (db, signed):
        models = []
        for debt in owed:
            entry = log.entry(db, debt.entry)
            settled = debt.settlement and log.entry(db, debt.settlement)
            assert isinstance(entry, Owed)
            assert isinstance(settled, Answered | Retrained | None)
            proof = debt.settlement and signed.proof(debt.settlement)
            models.append(ModelProofs(entry, signed.proof(debt.entry), settled, proof))
        statement = msgspec.json.decode(row.statement, type=Statement)
        draft = Receipt(1, timestamp(), statement, signed.proof(row.entry), tuple(models), b"")
    return msgspec.structs.replace(
        draft, signature=signed.signer.private.sign(draft.signed_bytes())
    )
