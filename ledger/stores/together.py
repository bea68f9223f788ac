"""A ledger's three stores, kept in step with each other through crashes and restored backups."""

import hmac
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection, delete, insert, select, update

from ...circuits.files import replace_file
from ...circuits.tlog import merkle
from ...circuits.tlog.notes import Checkpoint, LogSigner, format_proof
from ...circuits.tlog.tiles import TiledTree
from ..errors import NotFound, Unavailable
from . import log
from .blobs import open_blobs
from .database import Database
from .keys import KeyStore, Mark, Place
from .local_keys import LocalKeys
from .schema import KEYS_LOST, erasures, head, intents, records
from .settings import PUBLIC_KEY, Settings

BLOB_MARKER = "zkunlearn-ledger"


class RolledBack(Unavailable):
    """The database is older than a checkpoint that the log may have signed."""

    def __init__(self) -> None:
        super().__init__(
            "the database is older than the log and the keys, so it takes no "
            "writes; restore a newer one, or run `zkunlearn ledger recover --new-log`"
        )


class Intent(msgspec.Struct):
    """What a write is about to store."""

    places: list[Place]
    blobs: list[str]


@dataclass(frozen=True)
class Signed:
    """The log at one checkpoint, for as long as its connection is open."""

    signer: LogSigner
    checkpoint: Checkpoint
    note: str
    tree: TiledTree

    def proof(self, index: int) -> str:
        """An entry's tlog-proof."""
        if not 0 <= index < self.checkpoint.size:
            raise NotFound("the log has no such entry")
        hashes = merkle.prove_inclusion(index, self.checkpoint.size, self.tree.subtree)
        return format_proof(index, hashes, self.note)


class Stores:
    """The database, the key store and the blob store."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        self.database = Database(settings.database, folder)
        self.blobs = open_blobs(settings.blobs, folder)
        self.keys: KeyStore = LocalKeys(folder)
        if settings.vault is not None:
            from .vault_keys import VaultKeys  # slow to import

            self.keys = VaultKeys(settings.vault, settings.vault_name)
        self._signers: dict[int, LogSigner] = {}

    def tag(self, purpose: str, text: str) -> bytes:
        """What the database holds in the place of a subject id or an idempotency key."""
        message = f"{purpose}\0{unicodedata.normalize('NFC', text)}".encode(errors="surrogatepass")
        return hmac.digest(self._tag_key, message, "sha256")[:20]

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction under the lock. When it has ended, its entries can be proved."""
        with self.database.writing() as db:
            marked = self._catch_up(db)
            yield db
            db.commit()
            if log.position(db) != marked:
                self.advance(db)

    @contextmanager
    def signed(self, covering: int = -1) -> Iterator[tuple[Connection, Signed]]:
        """The newest checkpoint, which holds the index `covering` if the log does.

        Only the mark is ever signed, and the mark only moves along one history.
        """
        mark = self.keys.mark()
        with self.database.reading() as db:
            generation, size, *_ = log.position(db)
            if mark.generation >= generation and not mark.checkpoint.size <= covering < size:
                tree, signer = self._checked_tree(db, mark), self.signer(generation)
                yield db, Signed(signer, mark.checkpoint, signer.sign(mark.checkpoint), tree)
                return
        with self.writing():  # a writer has yet to move the mark, or was killed first
            pass
        with self.signed() as current:
            yield current

    def signer(self, generation: int) -> LogSigner:
        """The key of one generation of the log."""
        if generation not in self._signers:
            secret = self.keys.secret(f"log-{generation}")
            key = Ed25519PrivateKey.from_private_bytes(secret[:32])
            self._signers[generation] = LogSigner(secret[32:].decode(), key)
        return self._signers[generation]

    def new_log_key(self, generation: int, origin: str) -> None:
        """Make a generation's key, and publish its public half."""
        self.keys.set_secret(f"log-{generation}", os.urandom(32) + origin.encode())
        self._signers.pop(generation, None)
        replace_file(self.folder / PUBLIC_KEY, f"{self.signer(generation).key}\n".encode(), 0o644)

    def advance(self, db: Connection) -> None:
        """Move the mark to the end of the committed log."""
        generation, size, changes, _ = log.position(db)
        checkpoint = Checkpoint(size, log.tree(db).subtree(0, size))
        self.keys.set_mark(Mark(generation, checkpoint, changes))

    def intend(self, db: Connection, intent: Intent) -> None:
        """Commit a note of keys that are about to be stored, so that a crash strands none."""
        db.execute(insert(intents).values(plan=msgspec.json.encode(intent)))
        db.commit()
        db.execute(delete(intents))  # takes effect with the rest of the write, or not at all

    def _catch_up(self, db: Connection) -> log.Position:
        """Undo a write that was cut short, and replay erasures that the key store has missed."""
        mark, now = self.keys.mark(), log.position(db)
        if mark.generation >= now.generation:
            self._checked_tree(db, mark)
        try:
            next(self.blobs.read(BLOB_MARKER))
        except FileNotFoundError:  # deleting from the wrong place would look like success
            raise Unavailable("the blob store is not where the ledger's settings say") from None
        for plan in db.scalars(select(intents.c.plan)).all():
            intent = msgspec.json.decode(plan, type=Intent)
            self.keys.destroy(intent.places)
            for blob in intent.blobs:
                self.blobs.delete(blob)
            db.execute(delete(intents))
            db.commit()
        if (mark.generation, mark.checkpoint.size, mark.changes) != now[:3]:
            self._replay(db, mark.checkpoint.size if mark.generation == now.generation else 0)
            self.advance(db)
        return log.position(db)

    def _replay(self, db: Connection, since: int) -> None:
        places = select(records.c.id, records.c.slot)
        missed = records.c.erasure.in_(select(erasures.c.id).where(erasures.c.entry >= since))
        self.keys.destroy([(record, slot) for record, slot in db.execute(places.where(missed))])
        newer = db.execute(places.where(records.c.entry >= since, records.c.erasure.is_(None)))
        if None in self.keys.get([(record, slot) for record, slot in newer]):
            db.execute(update(head).where(head.c.trouble.is_(None)).values(trouble=KEYS_LOST))
            db.commit()

    def _checked_tree(self, db: Connection, mark: Mark) -> TiledTree:
        now, tree, marked = log.position(db), log.tree(db), mark.checkpoint
        ahead = mark.generation > now.generation or marked.size > now.size
        if ahead or mark.changes > now.changes or tree.subtree(0, marked.size) != marked.root:
            raise RolledBack
        return tree

    @cached_property
    def _tag_key(self) -> bytes:
        return self.keys.secret("tags")
