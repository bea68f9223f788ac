"""An erasure's last read: each model's request is made while the records still exist."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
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


class RequestMaker(Protocol):
    """Makes a request that follows the chain in `evidence`. `zkunlearn.unlearning` has one."""

    def __call__(self, recipe: Recipe, evidence: Path, records: Iterator[bytes]) -> bytes:
        """The request's bytes. `CannotForget` is final; after any other error it is tried again."""
        ...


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
    if _seconds_left(stores, erasure) <= 0:
        return TimeoutError()
    with stores.database.reading() as db:
        model, rows = models.status(db, enrollment), debts.trained_records(db, erasure, enrollment)
    digest = data = None
    try:
        with tempfile.TemporaryDirectory() as folder:
            write_evidence(model, lambda digest: models.read(stores, digest), Path(folder))
            records = (b"".join(pieces) for _, pieces in unsealed(stores, rows))
            data = _in_time(stores, erasure, lambda: maker(recipe, Path(folder), records))
        (digest,), _ = models.history_of(stores, model).admit([data])
    except (CannotForget, Gone) as error:
        log.info("No request can be made for model %s: %s", enrollment, error)
    except Exception as error:
        return error
    with stores.writing() as db:
        fenced = erasures.find_erasure(db, erasure).entry is None
        same_records = len(debts.trained_records(db, erasure, enrollment)) == len(rows)
        if fenced and not same_records:
            return RuntimeError("the model's lineage grew meanwhile")
        if fenced and enrollment not in debts.decided(db, erasure):
            if digest and data:
                models.keep_request(stores, db, enrollment, digest, data)
            debts.record(db, erasure, enrollment, digest)
    return None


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
