"""Erasures and their receipts."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ...circuits.errors import InputError, Rejected
from ...circuits.files import replace_file
from ...circuits.records import NOT_NEEDED
from ..console import json_failures, say
from ..options import Train
from .access import Folder, LogKey, Where, check_writable, embedded, reach, read_log

if TYPE_CHECKING:
    from ...attacks.erasing import LastAudit
    from ...ledger import Ledger, Receipt

Subject = Annotated[str | None, Option(metavar="S", help="Erase all of this subject's records.")]
Record = Annotated[str | None, Option(metavar="ID", help="Erase this one record.")]
ReceiptFile = Annotated[
    Path | None, Option("--receipt", metavar="FILE", help="Write the receipt to this file.")
]
Deadline = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Shred then, even if a request is missing. [default: 3600]"),
]


def shred(
    where: Where,
    subject: Subject = None,
    record: Record = None,
    receipt: ReceiptFile = None,
    deadline: Deadline = None,
) -> None:
    """Make a request for each model that is owed, destroy the records, and issue a receipt."""
    _check_target(receipt)
    with reach(where) as ledger:
        _hand_over(
            ledger.shred(subject=subject, record=record, deadline=_seconds(deadline)), receipt
        )


def erase(
    folder: Folder,
    subject: Subject = None,
    record: Record = None,
    receipt: ReceiptFile = None,
    deadline: Deadline = None,
    audit: Annotated[
        Path | None,
        Option(metavar="FILE", help="Unlearn and audit before the shred, into this page."),
    ] = None,
    train: Train = None,
) -> None:
    """All three deletes: shred, and unlearn in each model's registered workspace."""
    from ...ledger.messages import ErasureOrder
    from ...prover.settling import settle

    _check_target(receipt)
    with embedded(folder) as ledger:
        last = audit and _last_audit(ledger, audit, train)
        erasure = ledger.erase(ErasureOrder(subject, record, _seconds(deadline)), last).id
        try:
            settle(ledger, ledger.receipt(erasure))
        finally:  # the records are shredded, whatever has become of the models
            _hand_over(ledger.receipt(erasure), receipt)
    if last is not None:
        found = [f"Audit {page}: {report.summary}" for page, report in last.reports.items()]
        say(*found or ["No audit was run: no request was made now for a model with a workspace."])


def _last_audit(ledger: "Ledger", page: Path, train: str | None) -> "LastAudit":
    from ...attacks.erasing import LastAudit
    from ...attacks.report import report_paths
    from ...unlearning.user_code import load_function

    return LastAudit(ledger, report_paths(page)[0], load_function(train) if train else None)


def resume(folder: Folder) -> None:
    """Finish the erasures that were cut short or are waiting. A server does this by itself."""
    from ...ledger import resuming

    with embedded(folder) as ledger:
        left = resuming.resume(ledger)
    if left:
        raise InputError(f"{len(left)} erasure(s) are left; {left[0]}")
    say("No erasure is unfinished.")


def receipt(
    where: Where,
    erasure: Annotated[str, Argument(metavar="ERASURE", help="The id that `shred` printed.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the receipt to this file.")
    ] = None,
) -> None:
    """Fetch an erasure's current receipt."""
    _check_target(out)
    with reach(where) as ledger:
        _hand_over(ledger.receipt(erasure), out)


def check_receipt(
    file: Annotated[Path, Argument(metavar="FILE", help="The receipt.")],
    key: LogKey,
    opening: Annotated[
        Path | None, Option(metavar="FILE", help="Also check that it covers this record of yours.")
    ] = None,
    log: Annotated[
        str | None, Option("--log", metavar="LOG", help="Also check it against the whole log.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the verdict as JSON.")] = False,
) -> None:
    """Check a receipt offline. Exits 0 if valid, 1 if rejected, 2 on unusable input."""
    from ...circuits.receipts import Opening, Receipt
    from ...verifier import receipts

    with json_failures(as_json):
        verdict = receipts.check_receipt(
            Receipt.load(file),
            key,
            opening and Opening.load(opening),
            read_log(log, key) if log else None,
        )
    text = json.dumps({"valid": True, **dataclasses.asdict(verdict)}) if as_json else str(verdict)
    say(*text.splitlines())


def _seconds(deadline: float | None) -> float:
    from ...ledger.messages import DEADLINE

    return DEADLINE if deadline is None else deadline


def _check_target(path: Path | None) -> None:
    """A receipt may take the place of an empty file or a receipt, which can be fetched again."""
    from ...circuits.receipts import Receipt

    check_writable(path)
    try:
        if path is not None and path.exists() and (path.stat().st_size or not path.is_file()):
            Receipt.load(path)
    except Rejected:
        raise InputError(f"{path} exists already, and is no receipt; choose another name") from None


def _hand_over(receipt: "Receipt", path: Path | None) -> None:
    count = len(receipt.records)
    trained = len({model.owed.enrollment for model in receipt.all_models})
    owed = len({model.owed.enrollment for model in receipt.all_models if model.settled is None})
    say(
        f"Erasure {receipt.statement.erasure}: {count} record(s) shredded.",
        f"{trained} model(s) were trained on them, and {owed} are still owed.",
    )
    reports = [model.report for model in receipt.all_models if model.report is not None]
    if unedited := sum(report.outcome == NOT_NEEDED for report in reports):
        say(f"For {unedited} request(s) no edit was needed, so those zeroed nothing.")
    if path is not None:
        replace_file(path, receipt.text())
        say(f"The receipt is {path}.")
