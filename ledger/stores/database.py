"""SQLite or PostgreSQL, with one lock that all of a ledger's writers share."""

import contextlib
import fcntl
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy import Connection, event, exc

from ...circuits.errors import InputError
from ..errors import Unavailable
from . import schema

_ADVISORY_LOCK = 0x7A6B756E
_Item = TypeVar("_Item")


class Database:
    """Hands out connections. A writer commits for itself, and may do so more than once."""

    def __init__(self, url: str | None, folder: Path) -> None:
        self._lock_file, self._threads = folder / "lock", threading.Lock()
        self._embedded = url is None
        if url is None:
            self.engine = sql.create_engine(
                sql.URL.create("sqlite", database=str(folder / "ledger.db")), hide_parameters=True
            )
            event.listen(self.engine, "connect", _configure_sqlite)
        elif url.startswith(("postgresql://", "postgres://")):
            address = _postgresql_url(url)
            self.engine = sql.create_engine(address, hide_parameters=True, pool_pre_ping=True)
            event.listen(self.engine, "connect", _configure_postgresql)
        else:
            raise InputError("the database must be a postgresql:// URL; leave it out for SQLite")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A connection, without the lock."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise Unavailable(f"the ledger's database failed: {cause}") from error

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A connection under the lock, which ends with the process if that is killed."""
        with self._threads, self.reading() as connection:
            if self._embedded:
                with self._lock_file.open("a") as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    try:
                        yield connection
                    finally:
                        connection.rollback()
                return
            connection.execute(sql.select(sql.func.pg_advisory_lock(_ADVISORY_LOCK)))
            try:
                yield connection
            finally:
                connection.rollback()
                connection.execute(sql.select(sql.func.pg_advisory_unlock(_ADVISORY_LOCK)))

    def revision(self) -> str | None:
        """The schema's version, or None in a database without a ledger."""
        with self.reading() as connection:
            if not sql.inspect(connection).has_table("alembic_version"):
                return None
            return connection.scalar(sql.text("SELECT version_num FROM alembic_version"))

    def migrate(self) -> None:
        """Bring the schema up to date."""
        from alembic import command, config, util  # slow to import, and seldom needed

        settings = config.Config()
        location = str(Path(__file__).parents[1] / "migrations")
        settings.set_main_option("script_location", location.replace("%", "%%"))
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, schema.REVISION)
            except util.CommandError:
                raise InputError("a later zkunlearn wrote this ledger; upgrade") from None
            connection.commit()


def chunks(items: Iterable[_Item], size: int = 500) -> Iterator[Sequence[_Item]]:
    """Pieces that fit in one statement's parameters."""
    iterator = iter(items)
    while piece := list(islice(iterator, size)):
        yield piece


def _postgresql_url(url: str) -> sql.URL:
    """No error may quote the URL: what the parser takes for a host or port may be the password."""
    with contextlib.suppress(ValueError, exc.ArgumentError):
        if "@" not in ((address := sql.make_url(url)).host or ""):
            return address.set(drivername="postgresql+psycopg")
    raise InputError(
        "the database's URL is not valid; percent-encode any @, : or / in its password"
    )


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in (
        "busy_timeout=30000",
        "journal_mode=WAL",
        "synchronous=FULL",
        "secure_delete=ON",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _configure_postgresql(connection: Any, _: Any) -> None:
    """Whatever the server's defaults, commits must be durable and writers must see each other's."""
    if connection.execute("SHOW synchronous_commit").fetchone()[0] == "off":
        connection.execute("SET synchronous_commit = on")
    connection.execute("SET default_transaction_isolation = 'read committed'")
    connection.commit()
