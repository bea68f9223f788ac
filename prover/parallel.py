"""Independent jobs on all cores. The kernels and BLAS release the interpreter's lock."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from threadpoolctl import threadpool_limits

from ..circuits.jobs import windowed
from ..circuits.machine import cores

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def in_order(work: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
    """`map`, with a few jobs under way at a time so that memory does not grow with their number."""
    with threadpool_limits(1, "blas"):
        pool = ThreadPoolExecutor(cores())
        try:
            yield from windowed(partial(pool.submit, work), jobs, cores() + 1)
        finally:
            pool.shutdown(cancel_futures=True)
