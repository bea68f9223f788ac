"""The log's entries and hash tiles, in the database."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from ...circuits.tlog.entries import Entry, decode_entry
from ...circuits.tlog.merkle import HASH_BYTES, leaf_hash
from ...circuits.tlog.tiles import WIDTH, Tile, TiledTree, collapse, encode_bundle
from ..errors import NotFound
from .schema import entries, head, tiles

_TILE_BYTES = WIDTH * HASH_BYTES
_AT = (tiles.c.level == bindparam("at_level")) & (tiles.c.number == bindparam("at_number"))
_READ, _DELETE, _HEAD = select(tiles.c.hashes).where(_AT), delete(tiles).where(_AT), select(head)


class Position(NamedTuple):
    """The database's one row on the state of the log."""

    generation: int
    size: int
    changes: int
    trouble: str | None


def position(db: Connection) -> Position:
    """Where the log stands."""
    return Position(*db.execute(_HEAD).one())


def note_change(db: Connection) -> None:
    """Count a change that makes no entry, so that a database which has lost it shows too."""
    db.execute(update(head).values(changes=head.c.changes + 1))


def tree(db: Connection) -> TiledTree:
    """The Merkle tree. Tiles only grow, so it holds for any size that has been committed."""
    return TiledTree(lambda level, number: _tile(db, level, number))


def append(db: Connection, new: Sequence[Entry]) -> range:
    """Add entries in the caller's transaction, and return their indexes."""
    first, encoded = position(db).size, [entry.encode() for entry in new]
    if encoded:
        db.execute(
            insert(entries), [{"number": k, "data": e} for k, e in enumerate(encoded, first)]
        )
        db.execute(update(head).values(size=first + len(encoded)))
    hashes, level, number = b"".join(map(leaf_hash, encoded)), 0, first // WIDTH
    while hashes:
        hashes = _tile(db, level, number) + hashes
        grown = [hashes[at : at + _TILE_BYTES] for at in range(0, len(hashes), _TILE_BYTES)]
        db.execute(_DELETE, {"at_level": level, "at_number": number})
        rows = [{"level": level, "number": k, "hashes": h} for k, h in enumerate(grown, number)]
        db.execute(insert(tiles), rows)
        hashes = b"".join(collapse(tile) for tile in grown if len(tile) == _TILE_BYTES)
        level, number = level + 1, number // WIDTH
    return range(first, first + len(encoded))


def entry(db: Connection, index: int) -> Entry:
    """The entry at an index."""
    return decode_entry(db.scalars(select(entries.c.data).where(entries.c.number == index)).one())


def read_tile(db: Connection, tile: Tile) -> bytes:
    """A tile's or a bundle's file."""
    if tile.level is None:
        span = entries.c.number.between(tile.number * WIDTH, tile.number * WIDTH + tile.width - 1)
        found = db.scalars(select(entries.c.data).where(span).order_by(entries.c.number)).all()
        if len(found) == tile.width:
            return encode_bundle(found)
    elif len(hashes := _tile(db, tile.level, tile.number)) >= tile.width * HASH_BYTES:
        return hashes[: tile.width * HASH_BYTES]
    raise NotFound("the log has no such tile")


def _tile(db: Connection, level: int, number: int) -> bytes:
    return db.scalar(_READ, {"at_level": level, "at_number": number}) or b""
