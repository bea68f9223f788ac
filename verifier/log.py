"""Checks a whole public log, and that a chain is the one on it. The caller does the fetching."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..circuits.errors import Check, require
from ..circuits.files import StrPath
from ..circuits.progress import track
from ..circuits.tlog.entries import Certified, Enrolled, Entry, Retrained, decode_entry
from ..circuits.tlog.merkle import Frontier, leaf_hash
from ..circuits.tlog.notes import Checkpoint, LogKey, open_checkpoint
from ..circuits.tlog.tiles import WIDTH, Tile, decode_bundle

Fetch = Callable[[str], bytes]  # a file of the log, by its path below the log's prefix


@dataclass(frozen=True)
class CheckedLog:
    """A log whose every entry was read, and hashed up to its signed checkpoint."""

    note: str
    checkpoint: Checkpoint
    chains: dict[str, list[str]]  # each enrollment's digest, and its certificates'
    withdrawn: set[str]

    def check_chain(self, digests: Sequence[str]) -> None:
        """Reject unless the log holds exactly this enrollment and these certificates."""
        enrollment, *certificates = digests
        require(enrollment in self.chains, Check.LOG_CHAIN, "the enrollment is not on the log")
        logged = self.chains[enrollment]
        reason = "the chain has a certificate that is not on the log"
        require(logged[: len(certificates)] == certificates, Check.LOG_CHAIN, reason)
        reason = f"the log holds a later certificate: this chain has {len(logged)} by now"
        require(len(logged) <= len(certificates), Check.LOG_CHAIN, reason)


def check_log(
    fetch: Fetch, key: LogKey | StrPath, earlier: Iterable[Checkpoint] = ()
) -> CheckedLog:
    """Read the whole log: only that can show that an entry is absent. It must extend `earlier`."""
    note = fetch("checkpoint").decode("utf-8", "replace")
    log = CheckedLog(note, open_checkpoint(note, LogKey.load(key)), {}, set())
    size, earlier, tree = log.checkpoint.size, list(earlier), Frontier()
    roots = dict.fromkeys((checkpoint.size for checkpoint in earlier), b"") | {0: tree.root()}
    for start in track(range(0, size, WIDTH), "Reading the log, bundles", -(-size // WIDTH)):
        bundle = Tile(None, start // WIDTH, min(WIDTH, size - start))
        for data in decode_bundle(fetch(bundle.path), bundle.width):
            _note_entry(log, decode_entry(data))
            tree.add(leaf_hash(data))
            if tree.size in roots:
                roots[tree.size] = tree.root()
    reason = "the log's entries are not the ones that its checkpoint signs"
    require(tree.root() == log.checkpoint.root, Check.LOG_TREE, reason)
    for checkpoint in earlier:
        reason = f"the log does not extend the earlier checkpoint of {checkpoint.size} entries"
        require(roots[checkpoint.size] == checkpoint.root, Check.LOG_TREE, reason)
    return log


def _note_entry(log: CheckedLog, entry: Entry) -> None:
    if isinstance(entry, Enrolled):
        fresh = entry.enrollment not in log.chains
        require(fresh, Check.LOG_CHAIN, "the log holds an enrollment twice")
        log.chains[entry.enrollment] = []
    elif isinstance(entry, Certified):
        chain = log.chains.get(entry.enrollment)
        follows = chain is not None and entry.step == len(chain) + 1
        require(follows, Check.LOG_CHAIN, "the log holds a fork of a chain, or skips a step")
        log.chains[entry.enrollment].append(entry.certificate)
    elif isinstance(entry, Retrained):
        log.withdrawn.add(entry.enrollment)
