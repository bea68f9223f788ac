"""Who signed a chain's records, and how they link. It takes bytes, and checks no proofs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Self

from ..circuits.envelope import Record, parse
from ..circuits.errors import Check, require
from ..circuits.evidence import EvidenceFolder
from ..circuits.mask import Mask
from ..circuits.records import (
    MILLION,
    NOT_NEEDED,
    Basis,
    Certificate,
    Enrollment,
    Report,
    Request,
)


@dataclass(frozen=True)
class PendingRequests:
    """Requests that the next step may answer, and what they add up to."""

    reports: dict[str, Report | None]  # by digest, in the order given
    mask: Mask  # the union of their masks, without those that the chain has answered
    includes: dict[str, int]  # for the report of a request that is searched on top of them
    spent: float  # the chain's total once they are answered

    @property
    def digests(self) -> tuple[str, ...]:
        """The requests' digests, in the order given."""
        return tuple(self.reports)


class History:
    """A chain, from its enrollment to the last certificate that was appended."""

    def __init__(self, enrollment: bytes, operator: str | None = None) -> None:
        self.enrollment = parse(enrollment, Enrollment)
        header = self.enrollment.header
        self.enrollment.check_signer(header.operator)
        pinned = operator in (None, header.operator)
        require(pinned, Check.OPERATOR, f"another operator signed this: {header.operator}")
        header.check()
        self.latest: Record[Enrollment] | Record[Certificate] = self.enrollment
        self.answered: dict[str, int] = {}  # each request's digest, and the step that answered it
        self.signers: set[str] = set()  # of those requests
        self.reports: dict[str, Report | None] = {}  # of those requests, in order
        self.bases: dict[str, Basis] = {}  # the basis that the chain bears out, for each report
        self._edits: list[str] = []  # the answered requests whose masks are not empty, in order
        self._steps = {self.enrollment.digest: 0}
        self._mask: Mask | None = None  # allocated late: no proof backs the header's sizes yet

    @classmethod
    def read(cls, folder: EvidenceFolder) -> Self:
        """The history in a folder."""
        history = cls(folder.enrollment())
        for step in folder.steps():
            history.append(folder.certificate(step), folder.requests(step))
        return history

    @property
    def steps(self) -> int:
        """The number of certificates."""
        return len(self._steps) - 1

    @property
    def digests(self) -> list[str]:
        """Of the enrollment and each certificate, in order."""
        return list(self._steps)

    @property
    def mask(self) -> Mask:
        """The union of all answered requests' masks."""
        return self._mask or Mask.empty(self.enrollment.header.tensors)

    @property
    def spent(self) -> float:
        """The accuracy that the answered requests and all they include say they cost, as a share.

        A request without a report counts as nothing.
        """
        return sum(_drops(self.reports).values()) / MILLION

    def admit(self, requests: Iterable[bytes]) -> tuple[tuple[str, ...], Mask]:
        """The digests of requests that the next step may answer, and the mask after it."""
        headers, mask = self._admit(requests, self.mask)
        return tuple(headers), mask

    def pending(self, requests: Iterable[bytes]) -> PendingRequests:
        """Check requests as `admit` does, and sum them up for a search on top of them."""
        headers, mask = self._admit(requests, Mask.empty(self.enrollment.header.tensors))
        reports = {digest: header.report for digest, header in headers.items()}
        edits = {digest: report for digest, report in reports.items() if _is_edit(report)}
        includes = {
            digest: drop for digest, drop in _drops(edits).items() if digest not in self.answered
        }
        spent = sum(_drops(self.reports | reports).values()) / MILLION
        return PendingRequests(reports, mask, includes, spent)

    def _admit(self, requests: Iterable[bytes], mask: Mask) -> tuple[dict[str, Request], Mask]:
        """Check each request. Returns their headers by digest, and `mask` with theirs added."""
        headers: dict[str, Request] = {}
        for data in requests:
            request = parse(data, Request)
            self._check_request(request)
            fresh = request.digest not in self.answered and request.digest not in headers
            require(fresh, Check.REPLAY, "this request has been answered already")
            own = Mask.decode(self.enrollment.header.tensors, request.body)
            request.header.check(own.count())
            headers[request.digest] = request.header
            mask |= own
        return headers, mask

    def append(self, certificate: bytes, requests: Iterable[bytes]) -> Record[Certificate]:
        """Add a step whose signatures and links are right."""
        record = parse(certificate, Certificate)
        record.check_signer(self.enrollment.header.prover)
        header = record.header
        linked = (header.enrollment, header.previous) == (
            self.enrollment.digest,
            self.latest.digest,
        )
        require(linked, Check.LINK, "a certificate does not follow the record before it")
        answers, mask = self._admit(islice(requests, len(header.requests) + 1), self.mask)
        reason = "a certificate comes with other requests than it answers"
        require(tuple(answers) == header.requests, Check.LINK, reason)
        self.latest, self._mask = record, mask
        self._steps[record.digest] = len(self._steps)
        self._note_answers(answers)
        return record

    def _note_answers(self, answers: dict[str, Request]) -> None:
        for digest, request in answers.items():
            self.answered[digest] = self.steps
            self.signers.add(request.requester)
            self.reports[digest] = request.report
            if _is_edit(request.report):
                self._edits.append(digest)
        for digest, request in answers.items():
            if request.report is not None:
                self.bases[digest] = self._basis(digest, request.follows, request.report)

    def _basis(self, digest: str, follows: str, report: Report) -> Basis:
        """The basis of a request in the newest step.

        What was measured on a release is only a forecast once another edit has come in between,
        unless one of the two requests was searched on top of the other.
        """
        for other in reversed(self._edits):
            if self.answered[other] <= self._steps[follows]:
                break
            theirs = self.reports[other]
            built_on_ours = theirs is not None and digest in theirs.includes
            if other != digest and other not in report.includes and not built_on_ours:
                return "copy"
        return report.basis

    def _check_request(self, request: Record[Request]) -> None:
        header = request.header
        request.check_signer(header.requester)
        ours = header.enrollment == self.enrollment.digest
        require(ours, Check.LINK, "the request is for another enrolled model")
        allowed = header.requester in self.enrollment.header.requesters
        require(allowed, Check.REQUESTER, f"the key {header.requester} may not make requests")
        known = header.follows in self._steps
        require(known, Check.LINK, "the request follows a record that is not in this chain")
        for digest in header.report.includes if header.report else ():
            was_pending = (
                digest not in self.answered or self.answered[digest] > self._steps[header.follows]
            )
            reason = "the request includes one that was answered before the record it follows"
            require(was_pending, Check.REPORT, reason)


def _is_edit(report: Report | None) -> bool:
    """Whether the mask of an admitted request is not empty."""
    return report is None or report.outcome != NOT_NEEDED


def _drops(reports: Mapping[str, Report | None]) -> dict[str, int]:
    """The drop of each of these requests, and of each that they include.

    A request's own figure outranks what others say of it. Among theirs, the highest counts.
    """
    drops: dict[str, int] = {}
    for report in filter(None, reports.values()):
        for digest, drop in report.includes.items():
            drops[digest] = max(drop, drops.get(digest, drop))
    return drops | {digest: report.drop if report else 0 for digest, report in reports.items()}
