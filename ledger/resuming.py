"""Finishes erasures that nobody is waiting on: those begun over HTTP, or cut short by a crash."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..circuits.errors import Error
from ..circuits.progress import log
from . import erasures, making
from .embedded import Ledger
from .errors import Pending
from .messages import Erasure, ErasureOrder

_LEASE_SECONDS = 900.0  # after this, another server assumes that the first has died
_POLL_SECONDS = 1.0


def start(ledger: Ledger, order: ErasureOrder) -> Erasure:
    """Fence the records, and shred them at once unless a request has to be made first."""
    erasure = erasures.begin(ledger.stores, order)
    try:
        making.finish(ledger.stores, erasure, None)
    except Pending:
        return Erasure(erasure, shredded=False)
    return ledger.erasure(erasure)


def resume(ledger: Ledger) -> list[Pending]:
    """Take every unfinished erasure as far as it goes. Returns why the others stopped."""
    with ledger.stores.database.reading() as db:
        unfinished = erasures.due(db, all_of_them=True)
    left = []
    for erasure in unfinished:
        try:
            making.finish(ledger.stores, erasure, ledger.maker)
        except Pending as error:
            left.append(error)
    return left


@contextmanager
def in_background(ledger: Ledger) -> Iterator[None]:
    """While this lasts, one thread makes requests, and another keeps the deadlines."""
    stop = threading.Event()

    def loop(maker: making.RequestMaker | None) -> None:
        while not stop.wait(_POLL_SECONDS):
            try:
                _one_round(ledger, maker)
            except Exception as error:  # its text may quote a record, so only its kind is shown
                shown = error if isinstance(error, Error) else type(error).__name__
                log.info("Resuming erasures failed, and will be tried again: %s", shown)

    for maker in {ledger.maker, None}:
        threading.Thread(target=loop, args=(maker,), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _one_round(ledger: Ledger, maker: making.RequestMaker | None) -> None:
    stores = ledger.stores
    with stores.database.reading() as db:
        due = erasures.due(db)
    for erasure in due:
        if maker is not None and not erasures.take(stores, erasure, _LEASE_SECONDS):
            continue
        try:
            making.finish(stores, erasure, maker)
        except Pending:
            if maker is not None:
                erasures.take(stores, erasure, erasures.RETRY_SECONDS, own=True)
                log.info("A request for erasure %s failed; `ledger resume` shows why", erasure)
