"""Progress of long steps, as INFO records on the `zkunlearn` logger."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

log = logging.getLogger("zkunlearn")

_Item = TypeVar("_Item")
_QUIET_SECONDS = 3.0


def track(items: Iterable[_Item], label: str, total: int | None) -> Iterator[_Item]:
    """Yield the items, and report the count every few seconds. Short loops stay silent."""
    reported = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - reported >= _QUIET_SECONDS:
            log.info("%s: %d%s", label, done, "" if total is None else f" of {total}")
            reported = time.monotonic()
