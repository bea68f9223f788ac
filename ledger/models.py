"""Registered models: their lineage, their one chain of certificates, and their withdrawal."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import Connection, insert, select, update

from ..circuits.envelope import parse
from ..circuits.errors import Check, InputError, Rejected
from ..circuits.evidence import EvidenceFolder
from ..circuits.records import Certificate, Enrollment
from ..circuits.tlog.entries import (
    Answered,
    Certified,
    Enrolled,
    MethodName,
    Requested,
    Retrained,
    Unlearned,
)
from ..verifier.backends import backend_of
from ..verifier.history import History
from ..verifier.log import logged_report
from . import datasets, debts
from .errors import Conflict, NotFound
from .messages import ModelStatus, Recipe, Registration, Step, Withdrawal, withdrawal_bytes
from .reading import checked_id
from .recipes import encoded
from .stores import log
from .stores.schema import certificates, lineage, models, requests
from .stores.together import Stores


def register(stores: Stores, given: Registration, *, by_market: bool) -> ModelStatus:
    """Verify and log an enrollment. The market may register it again, with more data sets."""
    record = History(given.enrollment).enrollment
    backend_of(record.header).check_enrollment(record)
    digest, recipe = record.digest, given.recipe and encoded(given.recipe)
    with stores.writing() as db:
        known = db.scalars(select(lineage.c.dataset).where(lineage.c.enrollment == digest)).all()
        added = {datasets.existing(db, dataset) for dataset in given.datasets}.difference(known)
        row = db.execute(select(models).where(models.c.enrollment == digest)).one_or_none()
        if row is None:
            stores.blobs.write(f"evidence-{digest}", [given.enrollment])
            db.execute(insert(models).values(enrollment=digest, recipe=recipe))
            log.append(db, [Enrolled(digest)])
        elif added or recipe not in (None, row.recipe):
            if not by_market or row.withdrawal is not None:
                raise Conflict("only the market can change a registration, and no withdrawn one")
            own = update(models).where(models.c.enrollment == digest)
            db.execute(own.values(recipe=recipe or row.recipe))
            log.note_change(db)
        debts.add_lineage(db, digest, added)
        return status(db, digest)


def submit(stores: Stores, step: Step) -> ModelStatus:
    """Verify and log the certificate that comes next. One that is logged changes nothing."""
    record = parse(step.certificate, Certificate)
    with stores.database.reading() as db:
        before = status(db, record.header.enrollment)
    if record.digest in before.chain:
        return before
    _check_follows(before, record.header.previous)
    history = history_of(stores, before)
    first, last = history.enrollment, history.latest.body if before.chain else None
    history.append(step.certificate, step.requests)
    backend = backend_of(first.header)
    committed = backend.stored_rows(first.header, first.body, last)
    backend.check_step(first.header, record, history.mask, committed)

    with stores.writing() as db:
        now = status(db, first.digest)
        if record.digest in now.chain:
            return now
        _check_follows(now, record.header.previous)
        for digest, data in zip(record.header.requests, step.requests, strict=True):
            keep_request(stores, db, first.digest, digest, data)
        stores.blobs.write(f"evidence-{record.digest}", [step.certificate])
        _log_certificate(db, history, record.header)
        return status(db, first.digest)


def catch_up(stores: Stores, enrollment: str, workspace: Path) -> None:
    """Verify and log the certificates that a model's workspace holds and the log lacks."""
    folder = EvidenceFolder(workspace / "evidence")
    if parse(folder.enrollment(), Enrollment).digest != enrollment:
        raise InputError(f"{workspace} holds another model; register this one with its own")
    with stores.database.reading() as db:
        logged = len(status(db, enrollment).chain)
    for step in folder.steps()[logged:]:
        submit(stores, Step(folder.certificate(step), list(folder.requests(step))))


def logged_requests(db: Connection, enrollment: str) -> set[str]:
    """The digests of all of a model's requests, answered or not."""
    return set(db.scalars(select(requests.c.digest).where(requests.c.enrollment == enrollment)))


def keep_request(stores: Stores, db: Connection, enrollment: str, digest: str, data: bytes) -> None:
    """Store and log a request that has been checked, unless the ledger has it."""
    if db.execute(select(requests).where(requests.c.digest == digest)).first() is None:
        stores.blobs.write(f"evidence-{digest}", [data])
        db.execute(insert(requests).values(digest=digest, enrollment=enrollment))
        log.append(db, [Requested(enrollment, digest)])


def withdraw(stores: Stores, enrollment: str, withdrawal: Withdrawal) -> ModelStatus:
    """Log the operator's word that a model is out of use. That settles all that it is owed for."""
    successor, method = withdrawal.successor, withdrawal.method
    try:
        msgspec.convert(method, MethodName | None)
    except msgspec.ValidationError:
        raise InputError("a method's name goes on the log: up to 32 of a-z, 0-9, + and -") from None
    with stores.writing() as db:
        model = status(db, enrollment)
        header = History(read(stores, model.enrollment)).enrollment.header
        try:
            operator = Ed25519PublicKey.from_public_bytes(bytes.fromhex(header.operator))
            operator.verify(
                withdrawal.signature, withdrawal_bytes(model.enrollment, successor, method)
            )
        except InvalidSignature:
            raise Rejected(Check.SIGNATURE, "only the model's operator can withdraw it") from None
        if model.withdrawn:
            return model
        if successor is not None:
            if status(db, successor).withdrawn or successor == model.enrollment:
                raise Conflict("the successor must be another model, and one that is in use")
            if debts.shared(db, model.enrollment, successor):
                raise Conflict("the successor is owed for the same erasures; train on a new export")
        named = model.enrollment, successor
        (index,) = log.append(db, [Unlearned(*named, method) if method else Retrained(*named)])
        values = {"withdrawal": index, "withdrawal_signature": withdrawal.signature}
        db.execute(update(models).where(models.c.enrollment == model.enrollment).values(values))
        return status(db, enrollment)


def status(db: Connection, enrollment: str) -> ModelStatus:
    """A registered model."""
    row = _row(db, enrollment)
    chain = select(certificates.c.digest).where(certificates.c.enrollment == row.enrollment)
    digests = db.scalars(chain.order_by(certificates.c.step)).all()
    return ModelStatus(row.enrollment, list(digests), row.withdrawal is not None)


def recipe_of(db: Connection, enrollment: str) -> Recipe | None:
    """How a model's requests are made."""
    recipe = _row(db, enrollment).recipe
    return recipe and msgspec.json.decode(recipe, type=Recipe)


def evidence(stores: Stores, digest: str) -> bytes:
    """A logged enrollment, request or certificate."""
    digest = checked_id(digest, "evidence", 64)
    columns = models.c.enrollment, certificates.c.digest, requests.c.digest
    with stores.database.reading() as db:
        if not any(db.execute(select(c).where(c == digest)).first() for c in columns):
            raise NotFound(f"the ledger holds no evidence with the digest {digest}")
    return read(stores, digest)


def read(stores: Stores, digest: str) -> bytes:
    """Evidence that the ledger is known to hold."""
    return b"".join(stores.blobs.read(f"evidence-{digest}"))


def history_of(stores: Stores, model: ModelStatus) -> History:
    """The logged chain. Its proofs were verified as they came."""

    def each(digests: Iterable[str]) -> Iterator[bytes]:
        return (read(stores, digest) for digest in digests)

    history = History(read(stores, model.enrollment))
    for data in each(model.chain):
        history.append(data, each(parse(data, Certificate).header.requests))
    return history


def _row(db: Connection, enrollment: str) -> Any:
    digest = checked_id(enrollment, "model", 64)
    row = db.execute(select(models).where(models.c.enrollment == digest)).one_or_none()
    if row is None:
        raise NotFound(f"the model {digest} is not registered; register it first")
    return row


def _check_follows(model: ModelStatus, previous: str) -> None:
    if previous != [model.enrollment, *model.chain][-1]:
        raise Conflict("the certificate does not follow the log's last one: a model has one chain")


def _log_certificate(db: Connection, history: History, header: Certificate) -> None:
    """Log the newest certificate of a history, and each of its answers."""
    entry = Certified(history.enrollment.digest, history.steps, history.latest.digest)
    answers = [
        Answered(entry.enrollment, digest, entry.certificate, logged_report(history, digest))
        for digest in header.requests
    ]
    indexes = log.append(db, [entry, *answers])
    row = {"enrollment": entry.enrollment, "step": entry.step, "digest": entry.certificate}
    db.execute(insert(certificates).values(row))
    for digest, index in zip(header.requests, indexes[1:], strict=True):
        db.execute(update(requests).where(requests.c.digest == digest).values(answer=index))
