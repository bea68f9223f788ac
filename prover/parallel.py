"""Independent jobs on all cores. The kernels and BLAS release the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from ..circuits.machine import cores

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def in_order(work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
    """`map`, with a few jobs under way at a time so that memory does not grow with their number."""
    pending: deque[Future[_Result]] = deque()
    with threadpool_limits(1, "blas"):
        pool = ThreadPoolExecutor(cores())
        try:
            for job in jobs:
                pending.append(pool.submit(work, job))
                if len(pending) > 2 * cores():
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
