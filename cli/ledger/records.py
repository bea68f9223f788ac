"""Storing and reading records, and a contributor's check of one."""

import hashlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...circuits.files import replace_file
from ..console import say
from .access import LogKey, Where, check_new, reach

RecordId = Annotated[str, Argument(metavar="ID", help="The id that `put` printed.")]


def put(
    where: Where,
    file: Annotated[Path, Argument(metavar="FILE", allow_dash=True, help="- is standard input.")],
    subject: Annotated[str, Option(metavar="S", help="Whose record it is.")],
    opening: Annotated[
        Path | None, Option(metavar="FILE", help="Write the contributor's opening to this file.")
    ] = None,
    idempotency_key: Annotated[
        str | None, Option(metavar="KEY", help="A repeat under this key stores nothing new.")
    ] = None,
) -> None:
    """Store a record, and print its id."""
    check_new(opening)
    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as data, reach(where) as ledger:
        stored = ledger.put(subject, data, idempotency_key=idempotency_key)
    say(stored.record)
    if opening is not None:
        replace_file(opening, stored.text())


def get(where: Where, record: RecordId) -> None:
    """Write a record's bytes to standard output. They are whole only if the exit status is 0."""
    with reach(where) as ledger:
        sys.stdout.buffer.writelines(ledger.read(record))
        sys.stdout.buffer.flush()


def opening(
    where: Where, record: RecordId, out: Annotated[Path, Option(metavar="FILE", help="A new file.")]
) -> None:
    """Fetch a stored record's opening again."""
    check_new(out)
    with reach(where) as ledger:
        replace_file(out, ledger.opening(record).text())


def check_record(
    file: Annotated[Path, Argument(metavar="FILE", help="Your copy of the record.")],
    opening: Annotated[Path, Option(metavar="FILE", help="The opening that you got at `put`.")],
    key: LogKey,
) -> None:
    """Check, offline, that your record is the one that the log commits to."""
    from ...circuits.receipts import Opening
    from ...verifier import receipts

    with file.open("rb") as data:
        digest = hashlib.file_digest(data, "sha256").digest()
    index = receipts.check_record(Opening.load(opening), digest, key)
    say(f"VALID: entry {index} of the log commits to exactly these bytes.")
