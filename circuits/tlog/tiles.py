"""C2SP tlog-tiles: the tree as static files of 256 hashes or entries."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Self

from ..errors import Check, require
from .merkle import EMPTY_ROOT, HASH_BYTES, node_hash, split

HEIGHT = 8
WIDTH = 1 << HEIGHT
MAX_BUNDLE_BYTES = WIDTH * (2 + 65_535)

_PATH = re.compile(r"tile/(entries|[0-7])/((?:x[0-9]{3}/){0,4}[0-9]{3})(?:\.p/([0-9]{1,3}))?")


@dataclass(frozen=True)
class Tile:
    """A tile's place. The level None is a bundle of entries."""

    level: int | None
    number: int
    width: int = WIDTH

    @property
    def path(self) -> str:
        """Below the log's prefix."""
        *high, low = f"{self.number:,}".split(",")
        groups = [*(f"x{group:0>3}" for group in high), f"{low:0>3}"]
        partial = "" if self.width == WIDTH else f".p/{self.width}"
        return f"tile/{'entries' if self.level is None else self.level}/{'/'.join(groups)}{partial}"

    @classmethod
    def parse(cls, path: str) -> Self | None:
        """The tile that has exactly this path."""
        if not (match := _PATH.fullmatch(path)):
            return None
        level = None if match[1] == "entries" else int(match[1])
        tile = cls(level, int(re.sub("[x/]", "", match[2])), int(match[3] or WIDTH))
        return tile if tile.path == path and 0 < tile.width <= WIDTH else None


def encode_bundle(entries: Iterable[bytes]) -> bytes:
    """Each entry after its length."""
    return b"".join(len(entry).to_bytes(2, "big") + entry for entry in entries)


def decode_bundle(data: bytes, count: int) -> list[bytes]:
    """Exactly `count` entries."""
    entries, at = [], 0
    for _ in range(count):
        start, at = at + 2, at + 2 + int.from_bytes(data[at : at + 2], "big")
        entries.append(data[start:at])
    require(at == len(data), Check.FORMAT, "a bundle of the log's entries has the wrong length")
    return entries


def collapse(hashes: bytes) -> bytes:
    """The root over a power of two of hashes."""
    level = [hashes[at : at + HASH_BYTES] for at in range(0, len(hashes), HASH_BYTES)]
    while len(level) > 1:
        level = list(map(node_hash, level[::2], level[1::2]))
    return level[0]


class TiledTree:
    """Computes any node from the hash tiles, which `read(level, number)` supplies."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self._read = cache(read)
        self._known: dict[tuple[int, int], bytes] = {(0, 0): EMPTY_ROOT}

    def subtree(self, start: int, stop: int) -> bytes:
        """The hash of a node's leaves."""
        if (start, stop) not in self._known:
            self._known[start, stop] = self._compute(start, stop - start)
        return self._known[start, stop]

    def _compute(self, start: int, size: int) -> bytes:
        if size & (size - 1):
            middle = start + split(size)
            return node_hash(self.subtree(start, middle), self.subtree(middle, start + size))
        level, height = divmod(size.bit_length() - 1, HEIGHT)
        number, first = divmod(start >> (level * HEIGHT), WIDTH)
        hashes = self._read(level, number)[first * HASH_BYTES :][: HASH_BYTES << height]
        require(len(hashes) == HASH_BYTES << height, Check.LOG_TREE, "the log lacks a tile")
        return collapse(hashes)
