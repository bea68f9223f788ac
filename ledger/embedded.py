"""A ledger that this process opens itself."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from ..circuits.errors import InputError
from ..circuits.files import StrPath
from ..circuits.receipts import Opening, Receipt
from ..circuits.tlog import merkle
from ..circuits.tlog.notes import LogKey
from ..circuits.tlog.tiles import Tile
from . import datasets, debts, erasures, issuing, making, models, reading, storing, upkeep
from . import messages as m
from .api import Content, LedgerApi, chunks_of
from .errors import NotFound, Unavailable
from .recipes import anchored
from .stores import log, schema
from .stores.settings import Settings, read_settings
from .stores.together import Stores
from .tokens import Tokens


class Ledger(LedgerApi):
    """Any number of threads and processes may have one ledger open."""

    def __init__(self, folder: StrPath, maker: making.RequestMaker | None = None) -> None:
        """Open a ledger. `maker` makes the requests for the models that erasures are owed."""
        self.stores, self.maker = Stores(Path(folder).resolve(), read_settings(Path(folder))), maker
        self.tokens = Tokens(self.stores.database)
        if (revision := self.stores.database.revision()) is None:
            raise Unavailable("the ledger's database is empty; restore it from a backup")
        if revision != schema.REVISION:
            self.stores.database.migrate()
        with contextlib.suppress(Unavailable, OSError), self.stores.writing():
            pass  # replays erasures that a restored key store has missed; reads work regardless

    @classmethod
    def create(
        cls,
        folder: StrPath,
        settings: Settings | None = None,
        *,
        origin: str | None = None,
        maker: making.RequestMaker | None = None,
    ) -> Self:
        """Make a ledger in a new or empty folder. `origin` names its log."""
        upkeep.create(Path(folder), settings or Settings(), origin)
        return cls(folder, maker)

    @property
    def key(self) -> LogKey:
        """The log's public key."""
        with self.stores.database.reading() as db:
            return self.stores.signer(log.position(db).generation).key

    def close(self) -> None:
        self.stores.database.engine.dispose()

    def put(self, subject: str, data: Content, *, idempotency_key: str | None = None) -> Opening:
        return self._proved(
            storing.put_stream(self.stores, subject, chunks_of(data), idempotency_key)
        )

    def put_batch(
        self, batch: Sequence[m.NewRecord], *, idempotency_key: str | None = None
    ) -> list[Opening]:
        return storing.put_batch(self.stores, batch, idempotency_key)

    def read(self, record: str, dataset: str | None = None) -> Iterator[bytes]:
        return self.open_record(record, dataset)[1]

    def open_record(self, record: str, dataset: str | None = None) -> tuple[int, Iterator[bytes]]:
        """`read`, with the record's size."""
        if dataset is None:
            return reading.open_record(self.stores, record)
        return datasets.open_member(self.stores, dataset, record)

    def opening(self, record: str) -> Opening:
        with self.stores.database.reading() as db:
            (opening,) = reading.opening_of(self.stores, db, [reading.find(db, record)])
        return self._proved(opening)

    def erase(self, order: m.ErasureOrder, last_look: making.LastLook | None = None) -> m.Erasure:
        """`last_look` is called for each request just before the shred, and within the deadline."""
        erasure = erasures.begin(self.stores, order)
        making.finish(self.stores, erasure, self.maker, last_look)
        return self.erasure(erasure)

    def erasure(self, erasure: str) -> m.Erasure:
        """Whether an erasure's records are shredded."""
        with self.stores.database.reading() as db:
            return erasures.status(db, erasure)

    def receipt(self, erasure: str) -> Receipt:
        return issuing.receipt(self.stores, erasure)

    def create_dataset(self, selection: m.Selection) -> m.Dataset:
        return datasets.create(self.stores, selection)

    def page(self, dataset: str, after: int = -1, limit: int = m.MAX_PAGE) -> m.Page:
        return datasets.page(self.stores, dataset, after, limit)

    def register_enrollment(self, registration: m.Registration) -> m.ModelStatus:
        absolute = replace(
            registration, recipe=registration.recipe and anchored(registration.recipe)
        )
        return models.register(self.stores, absolute, by_market=True)

    def submit_step(self, step: m.Step) -> m.ModelStatus:
        return models.submit(self.stores, step)

    def submit_withdrawal(self, enrollment: str, withdrawal: m.Withdrawal) -> m.ModelStatus:
        return models.withdraw(self.stores, enrollment, withdrawal)

    def model(self, enrollment: str) -> m.ModelStatus:
        with self.stores.database.reading() as db:
            return models.status(db, enrollment)

    def recipe(self, enrollment: str) -> m.Recipe | None:
        """How a model's requests are made."""
        with self.stores.database.reading() as db:
            return models.recipe_of(db, enrollment)

    def debts(
        self, enrollment: str | None, after: int = -1, limit: int = m.MAX_PAGE
    ) -> list[m.Debt]:
        with self.stores.database.reading() as db:
            model = None if enrollment is None else models.status(db, enrollment).enrollment
            return debts.unsettled(db, model, after, limit)

    def evidence(self, digest: str) -> bytes:
        return models.evidence(self.stores, digest)

    def log_file(self, path: str) -> bytes:
        index = int(match[1]) if (match := re.fullmatch("proof/([0-9]{1,18})", path)) else None
        tile = Tile.parse(path)
        if tile is not None:
            with self.stores.database.reading() as db:
                return log.read_tile(db, tile)
        if index is None and path != "checkpoint":
            raise NotFound("the log has no such file")
        with self.stores.signed(-1 if index is None else index) as (_, signed):
            return (signed.note if index is None else signed.proof(index)).encode()

    def consistency(self, old: int) -> tuple[str, list[bytes]]:
        """The newest checkpoint, and the proof that it extends the one of `old` entries."""
        with self.stores.signed(old - 1) as (_, signed):
            size = signed.checkpoint.size
            if not 0 < old <= size:
                raise InputError(f"the earlier size must be from 1 to {size}")
            return signed.note, merkle.prove_consistency(old, size, signed.tree.subtree)

    def rotate_keys(self) -> None:
        """Wrap all record keys under a new key, which makes older key stores useless."""
        with self.stores.writing():
            self.stores.keys.rotate()

    def recover(self, *, new_log: bool = False, accept_loss: bool = False) -> upkeep.Recovered:
        """Bring the stores in step after a restore.

        `new_log` gives up what the database has lost, and `accept_loss` what the key store has.
        """
        return upkeep.recover(self.stores, new_log=new_log, accept_loss=accept_loss)

    def _proved(self, opening: Opening) -> Opening:
        return replace(opening, proof=self.log_file(f"proof/{opening.index}").decode())
