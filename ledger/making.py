"""An erasure's last read: each model's request is made while the records still exist."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ..circuits.errors import CannotForget
from ..circuits.progress import log
from ..circuits.receipts import timestamp
from . import debts, erasures, models
from .chains import write_evidence
from .errors import Gone, Pending
from .messages import Recipe
from .reading import unsealed
from .stores.together import Stores

_POLL_SECONDS = 0.5
_MOST_SEARCHES = 3  # for one request, while other requests for the model keep overtaking it


@dataclass(frozen=True)
class RequestOrder:
    """All that a maker is given to make one model's request for one erasure."""

    recipe: Recipe
    evidence: Path  # a folder with the model's logged chain
    records: Iterator[bytes]  # the erased records that the model was trained on
    pending: list[bytes]  # the model's requests that are logged and not yet answered
    commitment: str  # to the records. A request that has a report must hold this one


class RequestMaker(Protocol):
    """Makes a model's request for an erasure. `zkunlearn.unlearning.erasing` has one."""

    def __call__(self, order: RequestOrder, /) -> bytes:
        """The request's bytes. `CannotForget` is final; after any other error it is tried again."""
        ...


@dataclass(frozen=True)
class _Draft:
    """A request that is not yet kept, and the state of the ledger that it was made for."""

    digest: str | None  # None if no request can be made
    data: bytes
    commitment: str
    known_requests: set[str]
    seconds: float  # that making it took


LastLook = Callable[[str, str, Iterator[bytes]], None]  # an enrollment, its request, the records


def finish(
    stores: Stores, erasure: str, maker: RequestMaker | None, last_look: LastLook | None = None
) -> None:
    """Take a fenced erasure to its end, or raise `Pending` if a request can still be made."""
    with stores.database.reading() as db:
        rows = erasures.unfinished(db, erasure)
    for row in rows:
        failures = [
            failure
            for enrollment, recipe in waiting(stores, row.id).items()
            if (failure := _attempt(stores, row.id, enrollment, recipe, maker))
        ]
        if last_look and not failures and (failure := _look(stores, row.id, last_look)):
            failures.append(failure)
        if failures and (left := _seconds_left(stores, row.id)) > 0:
            raise Pending(
                f"erasure {row.id} is fenced, but not shredded: a step for a model failed "
                f"({' '.join(str(failures[0]).split())[:300]}). Mend that and run it again; after "
                f"{timestamp(left)}, or with --deadline 0, it shreds anyway"
            ) from failures[0]
        erasures.shred(stores, row.id)


def waiting(stores: Stores, erasure: str) -> dict[str, Recipe]:
    """The models in use whose requests for this erasure can be made, and have not been."""
    with stores.database.reading() as db:
        done = debts.decided(db, erasure)
        return {
            enrollment: recipe
            for enrollment in debts.trained_models(db, erasure)
            if enrollment not in done
            and not models.status(db, enrollment).withdrawn
            and (recipe := models.recipe_of(db, enrollment))
        }


def _attempt(
    stores: Stores, erasure: str, enrollment: str, recipe: Recipe, maker: RequestMaker | None
) -> Exception | None:
    """Make and keep one request. Returns what went wrong, if another try may do better."""
    if maker is None:
        return RuntimeError("this ledger was opened without a request maker")
    for searches_left in reversed(range(_MOST_SEARCHES)):
        if _seconds_left(stores, erasure) <= 0:
            return TimeoutError()
        try:
            draft = _make(stores, erasure, enrollment, recipe, maker)
        except Exception as error:
            return error
        with stores.writing() as db:
            row = erasures.find_erasure(db, erasure)
            if row.entry is not None or enrollment in debts.decided(db, erasure):
                break
            if debts.records_commitment(db, erasure, enrollment) != draft.commitment:
                return RuntimeError("the model's lineage grew meanwhile")
            overtaken = models.logged_requests(db, enrollment) != draft.known_requests
            time_for_another = row.deadline > time.time() + 2 * draft.seconds
            if overtaken and searches_left and time_for_another:
                continue  # search again, on top of the request that came first
            if draft.digest is not None:
                models.keep_request(stores, db, enrollment, draft.digest, draft.data)
            debts.record(db, erasure, enrollment, draft.digest)
            break
    return None


def _make(
    stores: Stores, erasure: str, enrollment: str, recipe: Recipe, maker: RequestMaker
) -> _Draft:
    """Run the maker on the model as it now stands, and check what it returns."""
    started = time.time()
    _log_workspace_steps(stores, enrollment, recipe)
    with stores.database.reading() as db:
        # Read first, so that a request or a record which arrives during these reads is noticed.
        known = models.logged_requests(db, enrollment)
        commitment = debts.records_commitment(db, erasure, enrollment)
        rows = debts.trained_records(db, erasure, enrollment)
        model = models.status(db, enrollment)
        pending = [models.read(stores, own) for own in debts.pending_requests(db, enrollment)]
    try:
        with tempfile.TemporaryDirectory() as folder:
            write_evidence(model, lambda digest: models.read(stores, digest), Path(folder))
            records = (b"".join(pieces) for _, pieces in unsealed(stores, rows))
            order = RequestOrder(recipe, Path(folder), records, pending, commitment)
            data = _in_time(stores, erasure, partial(maker, order))
    except (CannotForget, Gone) as error:
        log.info("No request can be made for model %s: %s", enrollment, error)
        return _Draft(None, b"", commitment, known, time.time() - started)
    _log_workspace_steps(stores, enrollment, recipe)
    with stores.database.reading() as db:
        model = models.status(db, enrollment)
    ((digest, report),) = models.history_of(stores, model).pending([data]).reports.items()
    if report is not None and report.records != commitment:
        raise RuntimeError("the maker's request does not hold the commitment that it was given")
    return _Draft(digest, data, commitment, known, time.time() - started)


def _log_workspace_steps(stores: Stores, enrollment: str, recipe: Recipe) -> None:
    """A request that is made in a workspace follows its newest step, which the log must hold."""
    if recipe.workspace is not None:
        models.catch_up(stores, enrollment, Path(recipe.workspace))


def _look(stores: Stores, erasure: str, last_look: LastLook) -> Exception | None:
    if _seconds_left(stores, erasure) <= 0:
        return TimeoutError()
    with stores.database.reading() as db:
        made = {model: request for model, request in debts.decided(db, erasure).items() if request}
        rows = {model: debts.trained_records(db, erasure, model) for model in made}
    try:
        for model, request in made.items():
            records = (b"".join(pieces) for _, pieces in unsealed(stores, rows[model]))
            _in_time(stores, erasure, partial(last_look, model, request, records))
    except Exception as error:
        return error
    return None


def _in_time(stores: Stores, erasure: str, work: Callable[[], Any]) -> Any:
    """Shredding waits for no request past the deadline, which another call may bring forward."""
    result: Future[Any] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(RuntimeError(error) if isinstance(error, SystemExit) else error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive() and (left := _seconds_left(stores, erasure)) > 0:
        thread.join(min(left, _POLL_SECONDS))
    return result.result(timeout=0)


def _seconds_left(stores: Stores, erasure: str) -> float:
    with stores.database.reading() as db:
        return erasures.find_erasure(db, erasure).deadline - time.time()
