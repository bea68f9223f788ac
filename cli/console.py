"""Results go to stdout. Progress and errors go to stderr, a line each."""

import functools
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from ..circuits.errors import Error, Rejected
from ..circuits.progress import log

# Exit statuses. The last three are for a check that found no leak, and has no evidence for a pass.
REJECTED, UNUSABLE = 1, 2
TOO_FEW_RECORDS, CONTROL_FAILED, BROKEN_MODEL = 3, 4, 5


def say(*lines: object) -> None:
    """Print results."""
    for line in lines:
        print(printable(str(line)), flush=True)


def printable(text: str) -> str:
    """Names and paths come from other people, so a terminal must not obey them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def describe(error: Error | OSError | MemoryError) -> str:
    """An error, on one line."""
    if isinstance(error, MemoryError):
        return "out of memory; use fewer or smaller editable layers, or less data"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror if error.filename is None else f"{error.filename}: {error.strerror}"
    return str(error)


@contextmanager
def json_failures(wanted: bool) -> Iterator[None]:
    """For a check's --json: also print its failure as JSON."""
    try:
        yield
    except (Error, OSError) as error:
        if wanted:
            check = error.check.name.lower() if isinstance(error, Rejected) else None
            say(json.dumps({"valid": False, "check": check, "reason": describe(error)}))
        raise


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's progress, and turn its failure into one line and an exit status."""

    @functools.wraps(command)
    def run(*args: object, **kwargs: object) -> None:
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        handler = _Progress()
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            command(*args, **kwargs)
        except (Error, OSError, MemoryError) as error:
            rejected = isinstance(error, Rejected)
            line = f"{'REJECTED' if rejected else 'error'}: {describe(error)}"
            print(printable(line), file=sys.stderr)
            raise typer.Exit(REJECTED if rejected else UNUSABLE) from None
        finally:
            log.removeHandler(handler)

    return run


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)
