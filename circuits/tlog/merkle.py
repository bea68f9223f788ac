"""The Merkle tree of RFC 9162. A proof is the hashes of a list of ranges of leaves."""

from collections.abc import Callable, Sequence
from hashlib import sha256

from ..errors import Check, require

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

Subtree = Callable[[int, int], bytes]  # the hash of the leaves from `start` up to `stop`


def leaf_hash(entry: bytes) -> bytes:
    """An entry's hash in the tree."""
    return sha256(b"\0" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    """An inner node's hash."""
    return sha256(b"\1" + left + right).digest()


def split(size: int) -> int:
    """How many of a tree's leaves are in its left half."""
    return 1 << ((size - 1).bit_length() - 1)


class Frontier:
    """The root of a growing tree, in logarithmic memory."""

    def __init__(self) -> None:
        self.size = 0
        self._peaks: list[bytes] = []

    def add(self, leaf: bytes) -> None:
        """Append a leaf's hash."""
        self.size += 1
        for _ in range((self.size & -self.size).bit_length() - 1):
            leaf = node_hash(self._peaks.pop(), leaf)
        self._peaks.append(leaf)

    def root(self) -> bytes:
        """Of the leaves so far."""
        *rest, root = self._peaks or [EMPTY_ROOT]
        for peak in reversed(rest):
            root = node_hash(peak, root)
        return root


def prove_inclusion(index: int, size: int, subtree: Subtree) -> list[bytes]:
    """That leaf `index` is in the tree of `size` leaves."""
    return [subtree(*span) for span in _path(index, index + 1, size)[1:]]


def check_inclusion(
    index: int, size: int, leaf: bytes, proof: Sequence[bytes], root: bytes
) -> None:
    """Reject unless the proof leads from the leaf's hash to the root."""
    reason = "the entry is not in the log"
    require(0 <= index < size and len(leaf) == HASH_BYTES, Check.LOG_TREE, reason)
    roots = _climb(_path(index, index + 1, size), [leaf, *proof])
    require(roots is not None and roots[1] == root, Check.LOG_TREE, reason)


def prove_consistency(old: int, size: int, subtree: Subtree) -> list[bytes]:
    """That the tree of `old` leaves is the start of the tree of `size` leaves."""
    path = _path(0, old, size)
    return [subtree(*span) for span in path if span != (0, old)]


def check_consistency(
    old: int, size: int, old_root: bytes, proof: Sequence[bytes], root: bytes
) -> None:
    """Reject unless the proof leads to both roots. An empty tree proves nothing, and is refused."""
    reason = "the log does not extend the earlier checkpoint"
    require(0 < old <= size, Check.LOG_TREE, reason)
    path = _path(0, old, size)
    hashes = [old_root, *proof] if path[0] == (0, old) else proof
    require(_climb(path, hashes) == (old_root, root), Check.LOG_TREE, reason)


def _path(first: int, end: int, size: int) -> list[tuple[int, int]]:
    """The largest node that ends at `end` and lies after `first`, then its siblings upward."""
    start, stop, siblings = 0, size, []
    while stop != end or start < first:
        middle = start + split(stop - start)
        siblings.append((middle, stop) if end <= middle else (start, middle))
        start, stop = (start, middle) if end <= middle else (middle, stop)
    return [(start, stop), *reversed(siblings)]


def _climb(path: list[tuple[int, int]], hashes: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    """The roots of the tree that ends with the path's first node, and of the whole tree."""
    if len(hashes) != len(path) or any(len(sibling) != HASH_BYTES for sibling in hashes[1:]):
        return None
    prefix = whole = hashes[0]
    for (start, _), sibling in zip(path[1:], hashes[1:], strict=True):
        if start < path[0][0]:
            prefix, whole = node_hash(sibling, prefix), node_hash(sibling, whole)
        else:
            whole = node_hash(whole, sibling)
    return prefix, whole
