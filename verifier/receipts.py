"""Checks a receipt, and a contributor's record, offline against the log's public key."""

from dataclasses import dataclass, replace
from typing import Literal

from ..circuits.errors import Check, require
from ..circuits.files import StrPath
from ..circuits.receipts import (
    ModelProofs,
    Opening,
    Receipt,
    Section,
    Statement,
    erasure_commitment,
    record_commitment,
)
from ..circuits.records import Basis, Outcome
from ..circuits.tlog.entries import Answered, Entry, Erased, Stored, Unlearned
from ..circuits.tlog.notes import Checkpoint, LogKey, check_proof
from .log import CheckedLog
from .reports import outcome_in_words

_STATES = {
    "certified": "the ledger verified and logged the certificate {certificate}",
    "retrained": "withdrawn, on its operator's signed word. No proof backs that",
    "unlearned": "unlearned by {method}, on its operator's signed word. No proof backs that",
    "awaiting certificate": "STILL OWED: a request is logged, and no certificate answers it yet",
    "awaiting retraining": "STILL OWED: no request could be made, so only retraining settles it",
}
NOT_SHOWN = (
    "that no copy of a key or a record exists, in a backup or anywhere else",
    "that a model forgot: a certificate shows only that its request was carried out",
    "anything about models that were not registered with this ledger",
    "that the log shows everybody one history; `zkunlearn ledger audit` checks that",
)
NOT_SHOWN_OFFLINE = "that no model was registered later and left out; --log checks that"


@dataclass(frozen=True)
class ModelVerdict:
    """Where one model stands."""

    enrollment: str
    state: Literal[
        "certified", "retrained", "unlearned", "awaiting certificate", "awaiting retraining"
    ]
    request: str | None
    certificate: str | None
    method: str | None = None
    outcome: Outcome | None = None  # what the answered request states, if it has a report
    basis: Basis | None = None
    covers_your_record: bool | None = None  # whether it commits to the given record, if one is

    def __str__(self) -> str:
        state = _STATES[self.state].format(certificate=self.certificate, method=self.method)
        if self.state != "certified":
            return state
        if self.outcome is None or self.basis is None:
            return f"edited: {state}. Its request states no outcome"
        stated = outcome_in_words(self.outcome, self.basis)
        text = f"{stated}, on the requester's signed word; {state}"
        if self.covers_your_record is None:
            return text
        commits = "commits" if self.covers_your_record else "does NOT commit"
        return f"{text}. The request {commits} to your record"


@dataclass(frozen=True)
class ReceiptVerdict:
    """What a verified receipt says was done, and what is still owed."""

    erasure: str
    shredded_at: str
    issued_at: str
    records: int
    exports: int
    models: tuple[ModelVerdict, ...]
    owed: tuple[str, ...]  # the enrollments of the models that are not settled
    covers_your_record: bool  # False if none was given
    not_shown: tuple[str, ...]

    def __str__(self) -> str:
        models = [f"  Model {model.enrollment}: {model}" for model in self.models]
        copies = (
            f"  Copies:  at least {self.exports} exported data set(s) are beyond the ledger's reach"
        )
        return "\n".join(
            [
                f"VALID receipt for erasure {self.erasure}, as of {self.issued_at}.",
                f"  Storage: the ledger states that by {self.shredded_at} it destroyed the keys "
                f"and ciphertext of {self.records} record(s)"
                + (", yours among them" if self.covers_your_record else ""),
                "  Ledger:  their commitments stay on the log; without the openings, which went "
                "with the keys, they say nothing",
                *(models or ["  Models:  no registered model was trained on these records"]),
                *([copies] if self.exports else []),
                f"Still owed: {len(self.owed)} model(s)." if self.owed else "No model is owed.",
                "What the receipt does not show:",
                *(f"  - {item}" for item in self.not_shown),
            ]
        )


def check_record(opening: Opening, digest: bytes, key: LogKey | StrPath) -> int:
    """The index at which the log commits to the record with this SHA-256 digest."""
    require(opening.proof, Check.RECORD, "the opening has no proof; fetch it again by its id")
    same = record_commitment(digest, opening.blind) == opening.commitment
    require(same, Check.RECORD, "this is not the record that the opening is for")
    index, _ = check_proof(
        opening.proof or "", Stored(opening.commitment).encode(), LogKey.load(key)
    )
    require(index == opening.index, Check.RECORD, "the opening's proof is for another index")
    return index


def check_receipt(
    receipt: Receipt,
    key: LogKey | StrPath,
    opening: Opening | None = None,
    log: CheckedLog | None = None,
) -> ReceiptVerdict:
    """Every statement must be on the log. With `opening`, the receipt must cover that record.

    With the whole `log`, the receipt must also list all that the log says is owed for it.
    """
    key, statement = LogKey.load(key), receipt.statement
    key.check(receipt.signature, receipt.signed_bytes())
    reason = f"the receipt has a field that format version {receipt.version} lacks"
    require(receipt.least_version() <= receipt.version, Check.FORMAT, reason)
    earlier = tuple(section.statement.digest() for section in receipt.earlier)
    require(earlier == statement.earlier, Check.RECEIPT, "the receipt lacks an earlier erasure")
    checkpoints = {found for section in receipt.sections for found in _check_section(section, key)}
    require(len(checkpoints) == 1, Check.RECEIPT, "the receipt mixes checkpoints")
    for section in receipt.sections if log is not None else ():
        logged = log and log.owed.get(section.statement.digest())
        same = logged == {model.owed.enrollment: model.owed.request for model in section.models}
        require(same, Check.RECEIPT, "the log says that other models are owed; fetch a new receipt")
    if opening is not None:
        covered = (opening.index, opening.commitment) in receipt.records
        require(covered, Check.RECORD, "the receipt does not cover this record")
    models = tuple(
        _verdict(model, section.statement, opening)
        for section in receipt.sections
        for model in section.models
    )
    return ReceiptVerdict(
        erasure=statement.erasure,
        shredded_at=statement.time,
        issued_at=receipt.time,
        records=len(receipt.records),
        exports=max(section.statement.exports for section in receipt.sections),
        models=models,
        owed=tuple({m.enrollment: None for m in models if m.state.startswith("awaiting")}),
        covers_your_record=opening is not None,
        not_shown=(*NOT_SHOWN, *([NOT_SHOWN_OFFLINE] if log is None else [])),
    )


def _check_section(section: Section, key: LogKey) -> list[Checkpoint]:
    """Returns the checkpoint that each of its proofs is under."""
    digest = section.statement.digest()
    proofs: list[tuple[Entry, str]] = [(Erased(digest), section.proof)]
    for model in section.models:
        _check_links(model, digest)
        proofs.append((model.owed, model.owed_proof))
        proofs += [] if model.settled is None else [(model.settled, model.settled_proof or "")]
    checkpoints = [check_proof(proof, entry.encode(), key)[1] for entry, proof in proofs]
    listed = [model.owed.enrollment for model in section.models]
    whole = set(section.statement.models) <= set(listed) and len(set(listed)) == len(listed)
    require(whole, Check.RECEIPT, "the receipt leaves out a model, or repeats one")
    for model in section.models:
        _check_committed_records(model, section.statement)
    return checkpoints


def _check_links(model: ModelProofs, statement: str) -> None:
    owed, settled = model.owed, model.settled
    require(owed.statement == statement, Check.RECEIPT, "a model's entry is another erasure's")
    same_model = settled is None or settled.enrollment == owed.enrollment
    same_request = not isinstance(settled, Answered) or settled.request == owed.request
    require(same_model and same_request, Check.RECEIPT, "a model is settled by another's entry")


def _check_committed_records(model: ModelProofs, statement: Statement) -> None:
    """The records that a receipt lists for a model must be those that its request commits to."""
    if model.report is None:
        require(model.records is None, Check.RECEIPT, "the receipt lists records without a request")
        return
    indexes, erased = model.records or (), dict(statement.records)
    reason = "the receipt lists no records for a request, or some that this erasure did not take"
    require(indexes and set(indexes) <= erased.keys(), Check.RECEIPT, reason)
    records = [(index, erased[index]) for index in indexes]
    commitment = erasure_commitment(statement.erasure, model.owed.enrollment, records)
    reason = "a model's request commits to other records than the receipt lists"
    require(commitment == model.report.records, Check.RECEIPT, reason)


def _verdict(model: ModelProofs, statement: Statement, opening: Opening | None) -> ModelVerdict:
    owed, settled = model.owed, model.settled
    if isinstance(settled, Answered):
        certified = ModelVerdict(owed.enrollment, "certified", owed.request, settled.certificate)
        if settled.report is None:
            return certified
        covered = None
        if opening is not None and (opening.index, opening.commitment) in statement.records:
            covered = opening.index in (model.records or ())
        outcome, basis = settled.report.outcome, settled.report.basis
        return replace(certified, outcome=outcome, basis=basis, covers_your_record=covered)
    if isinstance(settled, Unlearned):
        return ModelVerdict(owed.enrollment, "unlearned", owed.request, None, settled.method)
    waiting = "awaiting certificate" if owed.request else "awaiting retraining"
    return ModelVerdict(owed.enrollment, "retrained" if settled else waiting, owed.request, None)
