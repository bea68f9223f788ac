"""Checks the proofs of a chain's records: each once, and large ones on all cores."""

import hashlib
import multiprocessing
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from ..circuits.envelope import Record
from ..circuits.errors import Check, Error, require
from ..circuits.evidence import EvidenceFolder
from ..circuits.jobs import windowed
from ..circuits.machine import cache_folder, cores
from ..circuits.mask import Mask
from ..circuits.progress import track
from ..circuits.records import SUMCHECK, Certificate, Enrollment
from .backends import Backend
from .history import History

_CODE = Path(__file__).parent, Path(__file__).parent.with_name("circuits")
_FORKING_BYTES = 2**20  # of evidence; less is checked sooner than a process starts
_WEIGHTS_PER_BYTE = 256  # no backend's commitments are denser


@dataclass(frozen=True)
class _Task:
    """One record's proof. It takes earlier commitments as they are: those have their own tasks."""

    backend: Backend
    enrollment: Record[Enrollment]
    step: tuple[bytes | None, Record[Certificate], Mask] | None = None

    def run(self) -> str:
        header = self.enrollment.header
        if self.step is None:
            self.backend.check_enrollment(self.enrollment)
            return self.enrollment.digest
        last, record, mask = self.step
        before = self.backend.stored_rows(header, self.enrollment.body, last)
        self.backend.check_step(header, record, mask, before)
        return record.digest


def check_proofs(folder: EvidenceFolder, history: History, backend: Backend, *, cache: bool) -> int:
    """Append all steps to a new history. Returns how many records an earlier run had checked."""
    steps, memory = folder.steps(), _Memory(backend, cache)
    tasks = _tasks(folder, history, backend, memory)
    large = len(history.enrollment.body) * (len(steps) + 1) >= _FORKING_BYTES
    forks = large and len(steps) > 0 and history.enrollment.header.backend == SUMCHECK
    checked = 0
    with threadpool_limits(1, "blas"):  # its idle threads spin, and take a core from the others
        for digest in track(
            (_forked if forks and _may_fork() else _here)(tasks), "Checking records", None
        ):
            memory.add(digest)
            checked += 1
    return len(steps) + 1 - checked


def _tasks(
    folder: EvidenceFolder, history: History, backend: Backend, memory: "_Memory"
) -> Iterator[_Task]:
    enrollment = history.enrollment
    if enrollment.digest not in memory:
        yield _Task(backend, enrollment)
    backed = enrollment.header.size <= _WEIGHTS_PER_BYTE * len(enrollment.body)
    require(backed, Check.FORMAT, "the proof is cut short")  # before a mask of that size is made
    for step in folder.steps():
        last = history.latest.body if history.steps else None
        record = history.append(folder.certificate(step), folder.requests(step))
        if record.digest not in memory:
            yield _Task(backend, enrollment, (last, record, history.mask))


def _here(tasks: Iterator[_Task]) -> Iterator[str]:
    return map(_Task.run, tasks)


def _forked(tasks: Iterator[_Task]) -> Iterator[str]:
    """Results and errors come in the chain's order."""
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("fork")) as pool:
        try:
            yield from windowed(partial(pool.submit, _Task.run), tasks, cores() + 1)
        except BrokenProcessPool:
            raise Error("a process that checks proofs was killed; is memory short?") from None
        finally:
            pool.shutdown(cancel_futures=True)


def _may_fork() -> bool:
    """It is safe only where no other thread can hold a lock."""
    alone = threading.active_count() == 1 and not multiprocessing.current_process().daemon
    return sys.platform == "linux" and cores() > 1 and alone and "torch" not in sys.modules


class _Memory:
    """The digests of records whose proofs, and all before them, this very code has checked.

    A digest covers all earlier records. An SRS that the caller gave may not be trusted next time.
    """

    def __init__(self, backend: Backend, wanted: bool) -> None:
        self._folder: Path | None = None
        sources = (path for folder in _CODE for path in folder.rglob("*.py"))
        self._edition = f"{backend.setup} {max(path.stat().st_ctime_ns for path in sources)} "
        if wanted and backend.setup != "given":
            with suppress(OSError):
                self._folder = cache_folder("verified")

    def __contains__(self, digest: str) -> bool:
        return self._folder is not None and (self._folder / self._name(digest)).is_file()

    def add(self, digest: str) -> None:
        if self._folder is not None:
            with suppress(OSError):
                (self._folder / self._name(digest)).touch()

    def _name(self, digest: str) -> str:
        return hashlib.sha256((self._edition + digest).encode()).hexdigest()
