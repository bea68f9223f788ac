"""The verifier's front door."""

from collections.abc import Iterable
from pathlib import Path

from ..circuits.commitments import RecordsOpening, opening_path
from ..circuits.envelope import MAX_RECORD_BYTES, Record, parse
from ..circuits.errors import Check, InputError, Rejected, require
from ..circuits.evidence import EvidenceFolder
from ..circuits.files import StrPath, read_capped, unusable_on_os_errors
from ..circuits.keys import PublicKey, public_hex
from ..circuits.records import Request
from ..circuits.relation import TOLERANCE
from .backends import backend_of
from .history import History
from .log import CheckedLog
from .predecessors import predecessor_verdict
from .proofs import check_proofs
from .release import check_release
from .reports import RecordsVerdict, check_records, request_verdicts
from .verdict import NOT_SHOWN, NOT_SHOWN_WITH_LOG, NOT_SHOWN_WITHOUT_LOG, TensorVerdict, Verdict


@unusable_on_os_errors()
def verify(
    evidence: StrPath,
    *,
    request: StrPath | None = None,
    records: Iterable[bytes] | None = None,
    opening: StrPath | None = None,
    release: StrPath | None = None,
    predecessor: StrPath | None = None,
    operator: PublicKey | None = None,
    log: CheckedLog | None = None,
    srs: StrPath | None = None,
    cache: bool = True,
) -> Verdict:
    """Check a whole chain, from its enrollment on.

    `request` also checks that this request was answered, `release` that this folder holds the
    committed model, `operator` that this key signed, and `log` that it holds this very chain.
    `records` checks that the request commits to the records with these digests, which
    `zkunlearn.unlearning.signing.record_digests` gives. Its `opening` is by default beside it.
    `predecessor` is the evidence of the model that this one replaces, and checks that link.
    For the ezkl backend, `srs` is a file to trust in the place of the public ceremony's.
    With `cache`, proofs that this user has checked before are not checked again.
    Raises `Rejected` if a check fails and `InputError` if the input cannot be used.
    """
    if request is None and records is not None:
        raise InputError("records are checked against a request; give that too")
    if records is None and opening is not None:
        raise InputError("an opening is checked against records; give those too")
    wanted = None if request is None else _read_request(Path(request))
    folder = EvidenceFolder(Path(evidence))
    history = History(folder.enrollment(), None if operator is None else public_hex(operator))
    enrollment = history.enrollment.header
    backend = backend_of(enrollment, srs)
    remembered = check_proofs(folder, history, backend, cache=cache)
    answered_by = None if wanted is None else _answering_step(history, wanted.digest)
    own_records = None
    if request is not None and wanted is not None and records is not None:
        own_records = _own_records(wanted.header, Path(opening or opening_path(request)), records)
    earlier = None if predecessor is None else _earlier_history(predecessor, srs, cache)
    if log is not None:
        log.check_chain(history)
    if release is not None:
        check_release(Path(release), history, backend)
    return Verdict(
        enrollment=history.enrollment.digest,
        head=history.latest.digest,
        certificates=history.steps,
        requests=len(history.answered),
        masked_weights=history.mask.count(),
        tensors=tuple(
            TensorVerdict(t.name, t.size, TOLERANCE * 2.0**t.exponent) for t in enrollment.tensors
        ),
        operator=enrollment.operator,
        operator_pinned=operator is not None,
        requesters=enrollment.requesters,
        requested_by=tuple(sorted(history.signers)),
        request_digest=None if wanted is None else wanted.digest,
        request_answered_by=answered_by,
        own_records=own_records,
        answered=request_verdicts(history),
        spent=history.spent,
        predecessor=predecessor_verdict(history, earlier),
        release_checked=release is not None,
        log_size=None if log is None else log.checkpoint.size,
        withdrawn=log is not None and history.enrollment.digest in log.withdrawn,
        checked_before=remembered,
        backend=enrollment.backend,
        setup=backend.setup,
        not_shown=(*NOT_SHOWN, NOT_SHOWN_WITHOUT_LOG if log is None else NOT_SHOWN_WITH_LOG),
    )


@unusable_on_os_errors()
def verified_history(
    evidence: StrPath, srs: StrPath | None = None, *, cache: bool = True
) -> History:
    """The history in an evidence folder, once all of its signatures, links and proofs hold."""
    folder = EvidenceFolder(Path(evidence))
    history = History(folder.enrollment())
    check_proofs(folder, history, backend_of(history.enrollment.header, srs), cache=cache)
    return history


def _earlier_history(evidence: StrPath, srs: StrPath | None, cache: bool) -> History:
    try:
        return verified_history(evidence, srs, cache=cache)
    except Rejected as error:
        raise Rejected(error.check, f"in the predecessor's evidence, {error.reason}") from None


def _answering_step(history: History, digest: str) -> int:
    reason = "no certificate in this chain answers the request"
    predecessor = history.enrollment.header.predecessor
    if predecessor and any(digest in model.listed for model in predecessor.models):
        reason += "; the operator says that an earlier model did, so it is no longer certified"
    require(digest in history.answered, Check.ANSWERED, reason)
    return history.answered[digest]


def _own_records(request: Request, opening: Path, digests: Iterable[bytes]) -> RecordsVerdict:
    if request.report is None:
        raise InputError("this request commits to no records, so they cannot be checked")
    if not opening.exists():
        raise InputError(
            f"{opening} does not exist; give the opening that was written with the request or, "
            "for a ledger's erasure, check its receipt"
        )
    return check_records(request.report, RecordsOpening.load(opening), digests)


def _read_request(path: Path) -> Record[Request]:
    try:
        record = parse(read_capped(path, MAX_RECORD_BYTES), Request)
        record.check_signer(record.header.requester)
    except Rejected as error:
        raise InputError(f"{path}: {error.reason}; give the file that `request` wrote") from None
    return record
