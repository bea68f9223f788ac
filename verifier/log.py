"""Checks a whole public log, and that a chain is the one on it. The caller does the fetching."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ..circuits.errors import Check, require
from ..circuits.files import StrPath
from ..circuits.progress import track
from ..circuits.tlog.entries import (
    Answered,
    Certified,
    Enrolled,
    Entry,
    Erased,
    LoggedReport,
    Owed,
    Requested,
    Retrained,
    Stored,
    Unlearned,
    decode_entry,
)
from ..circuits.tlog.merkle import Frontier, leaf_hash
from ..circuits.tlog.notes import Checkpoint, LogKey, open_checkpoint
from ..circuits.tlog.tiles import WIDTH, Tile, decode_bundle
from .history import History

Fetch = Callable[[str], bytes]  # a file of the log, by its path below the log's prefix


@dataclass(frozen=True)
class CheckedLog:
    """A log whose every entry was read, and hashed up to its signed checkpoint."""

    note: str
    checkpoint: Checkpoint
    chains: dict[str, list[str]] = field(default_factory=dict)  # enrollments' certificates
    requests: dict[str, dict[str, str | None]] = field(
        default_factory=dict
    )  # and what answers them
    owed: dict[str, dict[str, str | None]] = field(default_factory=dict)  # by erasure's statement
    reports: dict[tuple[str, str], LoggedReport | None] = field(
        default_factory=dict
    )  # of each answer, by enrollment and request
    withdrawn: set[str] = field(default_factory=set)

    def check_chain(self, history: History) -> None:
        """Reject unless the log holds exactly this chain, and says truly what it answers."""
        enrollment, *certificates = history.digests
        require(enrollment in self.chains, Check.LOG_CHAIN, "the enrollment is not on the log")
        logged = self.chains[enrollment]
        reason = "the chain has a certificate that is not on the log"
        require(logged[: len(certificates)] == certificates, Check.LOG_CHAIN, reason)
        reason = f"the log holds a later certificate: this chain has {len(logged)} by now"
        require(len(logged) <= len(certificates), Check.LOG_CHAIN, reason)
        answers = {request: by for request, by in self.requests[enrollment].items() if by}
        true = {request: certificates[step - 1] for request, step in history.answered.items()}
        require(answers == true, Check.LOG_CHAIN, "the log misstates what the certificates answer")
        faithful = all(
            self.reports[enrollment, request] == logged_report(history, request) for request in true
        )
        require(faithful, Check.LOG_CHAIN, "the log misstates what a request reports")


def logged_report(history: History, request: str) -> LoggedReport | None:
    """What the log must say of a request that this chain answers."""
    report = history.reports[request]
    if report is None:
        return None
    return LoggedReport(report.outcome, history.bases[request], report.records)


def check_log(
    fetch: Fetch, key: LogKey | StrPath, earlier: Iterable[Checkpoint] = ()
) -> CheckedLog:
    """Read the whole log: only that can show that an entry is absent. It must extend `earlier`."""
    note = fetch("checkpoint").decode("utf-8", "replace")
    log = CheckedLog(note, open_checkpoint(note, LogKey.load(key)))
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
    """Each entry must refer only to earlier ones, and none may be contradicted."""
    if isinstance(entry, Stored):
        return
    if isinstance(entry, Erased):
        log.owed.setdefault(entry.statement, {})
        return
    known = entry.enrollment in log.chains
    reason = "the log holds an enrollment twice, or an entry for one that it lacks"
    require(known != isinstance(entry, Enrolled), Check.LOG_CHAIN, reason)
    chain = log.chains.setdefault(entry.enrollment, [])
    requests = log.requests.setdefault(entry.enrollment, {})
    if isinstance(entry, Requested):
        requests.setdefault(entry.request, None)
    elif isinstance(entry, Certified):
        require(entry.step == len(chain) + 1, Check.LOG_CHAIN, "the log holds a fork of a chain")
        chain.append(entry.certificate)
    elif isinstance(entry, Answered):
        fits = requests.get(entry.request, "") is None and chain[-1:] == [entry.certificate]
        require(fits, Check.LOG_CHAIN, "the log holds an answer without its request or certificate")
        requests[entry.request] = entry.certificate
        log.reports[entry.enrollment, entry.request] = entry.report
    elif isinstance(entry, Owed):
        fits = entry.statement in log.owed and (entry.request is None or entry.request in requests)
        require(fits, Check.LOG_CHAIN, "the log holds a debt without its erasure or request")
        log.owed[entry.statement][entry.enrollment] = entry.request
    elif isinstance(entry, Retrained | Unlearned):
        log.withdrawn.add(entry.enrollment)
