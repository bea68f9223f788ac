"""Keeping a few jobs under way at a time, so that memory does not grow with their number."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

_Job = TypeVar("_Job")


def windowed(submit: Callable[[_Job], Any], jobs: Iterable[_Job], window: int) -> Iterator[Any]:
    """The results of the jobs' futures, in order, with at most `window` of them pending."""
    pending: deque[Any] = deque()
    for job in jobs:
        pending.append(submit(job))
        if len(pending) >= window:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
