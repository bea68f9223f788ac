"""What requesters say of their requests, and the check that a request is about given records."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..circuits.commitments import RecordsOpening, salted_digest
from ..circuits.errors import Check, InputError, require
from ..circuits.records import (
    FIXED_SIZE,
    MILLION,
    NOT_NEEDED,
    Basis,
    Outcome,
    Reference,
    Report,
)
from .history import History

_OUTCOMES = {
    "edited": "edited to the target",
    "not-needed": "no edit needed, since the records already score as the reference does",
    "fixed-size": "edited with a mask of a fixed size, which had no target",
}
_BASES = {"release": "measured on the release", "copy": "a forecast, not measured on the release"}
_REFERENCES = {
    "retrained": "a model retrained without the records",
    "base": "the base model",
    "learner": "a simple learner fitted without the records",
    "holdout": "unseen records",
    "chance": "chance",
    "none": "none",
}


@dataclass(frozen=True)
class ReportVerdict:
    """A request's report, with its figures as shares. It is the requester's word, not a proof."""

    time: str
    records: str  # the hiding commitment
    outcome: Outcome
    basis: Basis  # `copy` also where another edit has overtaken a measurement on the release
    stated_basis: Basis
    reference: Reference
    drop: float
    error: float
    budget: float
    unseen: bool

    def __str__(self) -> str:
        parts = [outcome_in_words(self.outcome, self.basis)]
        if self.basis != self.stated_basis:
            parts.append("another edit reached the release after this request was made")
        if self.outcome != FIXED_SIZE:
            parts.append(f"reference: {_REFERENCES[self.reference]}")
        if self.outcome != NOT_NEEDED:
            data = "unseen" if self.unseen else "retain"
            change = f"{-100 * self.drop + 0.0:+.2f}"
            parts.append(f"accuracy on {data} data: {change} points")
        return f"made {self.time}: {'; '.join(parts)}"


@dataclass(frozen=True)
class RequestVerdict:
    """One answered request. `report` is None if it states no outcome, as in format version 1."""

    digest: str
    step: int
    report: ReportVerdict | None

    def __str__(self) -> str:
        return f"step {self.step}, request {self.digest[:12]}, {self.report or 'states no outcome'}"


@dataclass(frozen=True)
class RecordsVerdict:
    """How many distinct records were given, and how many the request commits to in all."""

    given: int
    committed: int

    def __str__(self) -> str:
        if self.given == self.committed:
            return f"the request commits to exactly your {self.given:,} record(s)"
        return (
            f"your {self.given:,} record(s) are among the {self.committed:,} that the request "
            "commits to"
        )


def outcome_in_words(outcome: Outcome, basis: Basis) -> str:
    """The one wording of an outcome, for chains and for receipts."""
    return f"{_OUTCOMES[outcome]} ({_BASES[basis]})"


def request_verdicts(history: History) -> tuple[RequestVerdict, ...]:
    """Each answered request, in the chain's order."""
    return tuple(
        RequestVerdict(
            digest,
            history.answered[digest],
            None if report is None else _report_verdict(report, history.bases[digest]),
        )
        for digest, report in history.reports.items()
    )


def check_records(
    report: Report, opening: RecordsOpening, digests: Iterable[bytes]
) -> RecordsVerdict:
    """Reject unless the report commits to every one of the records with these digests."""
    opens = opening.commitment() == report.records
    require(opens, Check.OWN_RECORDS, "the opening is not the one of this request")
    given = {salted_digest(opening.salt, digest) for digest in digests}
    if not given:
        raise InputError("there are no records to check; give some")
    committed = set(opening.records)
    missing = len(given - committed)
    reason = (
        f"the request does not commit to {missing:,} of your {len(given):,} record(s); a table "
        "must have the columns that the request was made from, in their order"
    )
    require(not missing, Check.OWN_RECORDS, reason)
    return RecordsVerdict(len(given), len(committed))


def _report_verdict(report: Report, basis: Basis) -> ReportVerdict:
    return ReportVerdict(
        time=report.time,
        records=report.records,
        outcome=report.outcome,
        basis=basis,
        stated_basis=report.basis,
        reference=report.reference,
        drop=report.drop / MILLION,
        error=report.error / MILLION,
        budget=report.budget / MILLION,
        unseen=report.unseen,
    )
