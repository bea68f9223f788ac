"""Who signed a chain's records, and how they link. It takes bytes, and checks no proofs."""

from collections.abc import Iterable
from itertools import islice
from typing import Self

from ..circuits.envelope import Record, parse
from ..circuits.errors import Check, require
from ..circuits.evidence import EvidenceFolder
from ..circuits.mask import Mask
from ..circuits.records import Certificate, Enrollment, Request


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

    def admit(self, requests: Iterable[bytes]) -> tuple[tuple[str, ...], Mask]:
        """The digests of requests that the next step may answer, and the mask after it."""
        signers, mask = self._admit(requests)
        return tuple(signers), mask

    def _admit(self, requests: Iterable[bytes]) -> tuple[dict[str, str], Mask]:
        digests: dict[str, str] = {}
        mask = self.mask
        for data in requests:
            request = parse(data, Request)
            self._check_request(request)
            fresh = request.digest not in self.answered and request.digest not in digests
            require(fresh, Check.REPLAY, "this request has been answered already")
            own = Mask.decode(self.enrollment.header.tensors, request.body)
            require(own.count(), Check.FORMAT, "the request's mask is empty")
            digests[request.digest] = request.header.requester
            mask |= own
        return digests, mask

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
        digests, mask = self._admit(islice(requests, len(header.requests) + 1))
        reason = "a certificate comes with other requests than it answers"
        require(tuple(digests) == header.requests, Check.LINK, reason)
        self.latest, self._mask = record, mask
        self._steps[record.digest] = len(self._steps)
        self.answered.update(dict.fromkeys(digests, self.steps))
        self.signers.update(digests.values())
        return record

    def _check_request(self, request: Record[Request]) -> None:
        header = request.header
        request.check_signer(header.requester)
        ours = header.enrollment == self.enrollment.digest
        require(ours, Check.LINK, "the request is for another enrolled model")
        allowed = header.requester in self.enrollment.header.requesters
        require(allowed, Check.REQUESTER, f"the key {header.requester} may not make requests")
        known = header.follows in self._steps
        require(known, Check.LINK, "the request follows a record that is not in this chain")
