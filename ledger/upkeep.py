"""Making a ledger, and mending one after a backup has been restored."""

import os
import re
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec
from sqlalchemy import Connection, insert, select, update

from ..circuits.errors import InputError
from ..circuits.files import replace_file, sync
from ..circuits.tlog.notes import NAME
from . import erasures
from .errors import Conflict
from .stores import log, schema
from .stores.blobs import lasting
from .stores.database import chunks
from .stores.schema import records
from .stores.settings import PUBLIC_KEY, SETTINGS, Settings
from .stores.together import BLOB_MARKER, RolledBack, Stores
from .storing import blob_age

_ABANDONED_SECONDS = 7 * 86_400  # a blob that no record names may be an upload still under way


@dataclass(frozen=True)
class Recovered:
    """What `recover` found."""

    stray_keys: int  # of records that are shredded or unknown; destroyed
    stray_blobs: int  # deleted
    keyless_records: int
    erased: bool  # whether those were given up. If not, no records are taken until they have keys


def create(folder: Path, settings: Settings, origin: str | None) -> None:
    """Fill a new or empty folder. Its settings are written last: without them it is no ledger."""
    origin = origin or f"zkunlearn.ledger/{secrets.token_hex(8)}"
    if not re.fullmatch(NAME, f"{origin}/99") or not origin.isprintable():
        raise InputError("an origin is a short name without spaces or +, such as example.com/log")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; choose a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    settings = msgspec.structs.replace(settings, blobs=settings.blobs and lasting(settings.blobs))
    stores = Stores(folder, settings)
    try:
        if stores.database.revision() is not None:
            raise InputError("the database holds a ledger already; copy that ledger's folder")
        if next(stores.blobs.names(), None) is not None:
            raise InputError("the blob store is not empty; give each ledger its own")
        stores.keys.create()
        stores.keys.set_secret("tags", os.urandom(32))
        stores.new_log_key(0, origin)
        stores.database.migrate()
        with stores.database.writing() as db:
            db.execute(insert(schema.head).values(generation=0, size=0, changes=0))
            stores.blobs.write(BLOB_MARKER, [BLOB_MARKER.encode()])
            db.commit()
            stores.advance(db)
    except BaseException:
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise
    finally:
        stores.database.engine.dispose()
    replace_file(folder / SETTINGS, msgspec.json.format(msgspec.json.encode(settings)) + b"\n")
    sync(folder.resolve().parent)


def recover(stores: Stores, *, new_log: bool, accept_loss: bool) -> Recovered:
    """Replay every erasure against the keys and blobs, and remove what no record accounts for."""
    if new_log:
        _start_new_log(stores)
    with stores.writing() as db:
        done = select(schema.erasures.c.id).where(schema.erasures.c.entry.is_not(None))
        shredded = records.c.erasure.in_(done)
        kept = records.c.erasure.is_(None) | ~shredded
        places = select(records.c.id, records.c.slot, records.c.entry)
        held = set(stores.keys.places())
        wanted = {(r.id, r.slot): r.entry for r in db.execute(places.where(kept))}
        stores.keys.destroy(stray := sorted(held - wanted.keys()))
        for rows in chunks(db.execute(select(records).where(shredded)).all(), 10_000):
            erasures.destroy(stores, db, rows)
        blobs = _delete_stray_blobs(stores, db)
        keyless = [wanted[place] for place in wanted.keys() - held]
        erase = accept_loss or log.position(db).trouble == schema.RECOVERING
        fenced = _fence(db, keyless) if erase else []
    for erasure in fenced:
        erasures.shred(stores, erasure)
    with stores.writing() as db:
        trouble = schema.KEYS_LOST if keyless and not erase else None
        db.execute(update(schema.head).values(trouble=trouble))
    return Recovered(len(stray), blobs, len(keyless), erase)


def _start_new_log(stores: Stores) -> None:
    """Entries that were signed are lost, so the old key must never sign again."""
    try:
        with stores.writing() as db:
            if log.position(db).trouble == schema.RECOVERING:  # this was cut short
                return
            raise Conflict("the log is whole and needs no new start; leave out --new-log")
    except RolledBack:
        pass
    with stores.database.writing() as db:
        old = max(stores.keys.mark().generation, log.position(db).generation)
        retired = f"{stores.signer(old).key}\n".encode()
        replace_file(stores.folder / f"{old}.{PUBLIC_KEY}", retired, 0o644)
        stores.new_log_key(old + 1, f"{stores.signer(0).origin}/{old + 1}")
        db.execute(update(schema.head).values(generation=old + 1, trouble=schema.RECOVERING))
        db.commit()


def _delete_stray_blobs(stores: Stores, db: Connection) -> int:
    named = set(db.scalars(select(records.c.blob).distinct()))
    ages = {name: blob_age(name) for name in stores.blobs.names() if name not in named}
    stray = [name for name, age in ages.items() if age is not None and age >= _ABANDONED_SECONDS]
    for name in stray:
        stores.blobs.delete(name)
    return len(stray)


def _fence(db: Connection, keyless: list[int]) -> set[str]:
    """One erasure for each subject's records that have no key."""
    by_subject: dict[bytes, str | None] = {}
    found = set()
    for piece in chunks(keyless):
        for row in db.execute(select(records).where(records.c.entry.in_(piece))).all():
            if row.erasure is None and row.subject not in by_subject:
                by_subject[row.subject] = erasures.fence(db, row.subject, row.entry, 0)
            found.add(erasure := row.erasure or by_subject[row.subject])
            own = update(records).where(records.c.entry == row.entry)
            db.execute(own.values(erasure=erasure, subject=None))
    return found
