"""Requests that have been made and not yet answered. A new mask is searched on top of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...circuits.envelope import MAX_RECORD_BYTES, parse, starts_as
from ...circuits.errors import Error, InputError, Rejected
from ...circuits.files import StrPath, read_capped
from ...circuits.progress import log
from ...circuits.records import EDITED, Request
from ...verifier.history import History, PendingRequests


def given_requests(history: History, requests: Sequence[bytes | StrPath]) -> PendingRequests:
    """The requests that the caller names, less any that the chain has answered since."""
    unanswered: dict[str, bytes] = {}
    for one in requests:
        data = one if isinstance(one, bytes) else read_capped(Path(one), MAX_RECORD_BYTES)
        try:
            if (digest := parse(data, Request).digest) not in history.answered:
                history.admit([data])
                unanswered[digest] = data
        except Rejected as error:
            name = "a pending request" if isinstance(one, bytes) else one
            raise InputError(f"{name}: {error.reason}; leave it out") from None
    return history.pending(unanswered.values())


def requests_in(history: History, folder: Path) -> list[bytes]:
    """The searched requests for this chain that lie in a folder and await their answer."""
    found = dict(_waiting(history, folder)) if folder.is_dir() else {}
    if found:
        names = ", ".join(path.name for path in list(found)[:3]) + ", ..." * (len(found) > 3)
        log.info("Searching on top of %d pending request(s): %s", len(found), names)
    return list(found.values())


def _waiting(history: History, folder: Path) -> Iterator[tuple[Path, bytes]]:
    for path in sorted(folder.iterdir()):
        try:
            if path.is_file() and starts_as(path, Request):
                data = read_capped(path, MAX_RECORD_BYTES)
                (report,) = history.pending([data]).reports.values()
                if report is None or report.outcome == EDITED:
                    yield path, data
        except (Error, OSError):  # it is answered, is for another model, or is no request
            continue
