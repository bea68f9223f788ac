"""The operator's side of a ledger: answering what a model is owed for."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..circuits.envelope import parse
from ..circuits.files import StrPath, write_new
from ..circuits.receipts import Receipt
from ..circuits.records import MAX_REQUESTS, Request
from ..ledger import Ledger, LedgerApi
from .answering import unlearn
from .guard import StepRefused
from .workspace import Workspace


def answer(
    ledger: LedgerApi, workspace: StrPath, requests: Sequence[str] = (), *, force: bool = False
) -> int:
    """Answer the logged `requests`, or else all that are owed. Returns how many were open.

    As for `unlearn`, a step that would wreck the model raises `StepRefused`, unless `force` is set.
    """
    space = Workspace(Path(workspace))
    model = ledger.submit(space.evidence)  # a run that was cut short may have left a certificate
    wanted = requests or [debt.request for debt in ledger.owed(model.enrollment) if debt.request]
    answered = space.history().answered
    wanted = [*dict.fromkeys([*(d for one in requests for d in _included(ledger, one)), *wanted])]
    digests = [digest for digest in wanted if digest not in answered]
    for start in range(0, len(digests), MAX_REQUESTS):
        with tempfile.TemporaryDirectory(dir=space.private) as folder:
            paths = [Path(folder) / digest for digest in digests[start : start + MAX_REQUESTS]]
            for path in paths:
                write_new(path, ledger.evidence(path.name))
            unlearn(space.root, *paths, force=force)
        ledger.submit(space.evidence)
    return len(digests)


def _included(ledger: LedgerApi, request: str) -> list[str]:
    """The pending requests whose masks a logged request carries."""
    report = parse(ledger.evidence(request), Request).header.report
    return [] if report is None else list(report.includes)


def settle(ledger: Ledger, receipt: Receipt) -> Receipt:
    """Answer an erasure in each model that has a registered workspace. Returns the new receipt."""
    refusals: dict[str, StepRefused] = {}
    for model in receipt.all_models:
        recipe = ledger.recipe(model.owed.enrollment)
        if model.owed.request and not model.settled and recipe and recipe.workspace:
            try:
                answer(ledger, recipe.workspace)
            except StepRefused as refusal:  # the other models are answered all the same
                refusals[recipe.workspace] = refusal
    if refusals:
        workspace, refusal = refusals.popitem()
        raise StepRefused(
            f"the model in {workspace} stays owed until it is retrained, or answered with "
            f"`zkunlearn ledger answer`: {refusal}"
        )
    return ledger.receipt(receipt.statement.erasure)
