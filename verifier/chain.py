"""The verifier's front door."""

from pathlib import Path

from ..circuits.envelope import MAX_RECORD_BYTES, parse
from ..circuits.errors import Check, InputError, Rejected, require
from ..circuits.evidence import EvidenceFolder
from ..circuits.files import StrPath, read_capped, unusable_on_os_errors
from ..circuits.keys import PublicKey, public_hex
from ..circuits.records import Request
from ..circuits.relation import TOLERANCE
from .backends import backend_of
from .history import History
from .log import CheckedLog
from .proofs import check_proofs
from .release import check_release
from .verdict import NOT_SHOWN, NOT_SHOWN_WITH_LOG, NOT_SHOWN_WITHOUT_LOG, TensorVerdict, Verdict


@unusable_on_os_errors()
def verify(
    evidence: StrPath,
    *,
    request: StrPath | None = None,
    release: StrPath | None = None,
    operator: PublicKey | None = None,
    log: CheckedLog | None = None,
    srs: StrPath | None = None,
    cache: bool = True,
) -> Verdict:
    """Check a whole chain, from its enrollment on.

    `request` also checks that this request was answered, `release` that this folder holds the
    committed model, `operator` that this key signed, and `log` that it holds this very chain.
    For the ezkl backend, `srs` is a file to trust in the place of the public ceremony's.
    With `cache`, proofs that this user has checked before are not checked again.
    Raises `Rejected` if a check fails and `InputError` if the input cannot be used.
    """
    wanted = None if request is None else _request_digest(Path(request))
    folder = EvidenceFolder(Path(evidence))
    history = History(folder.enrollment(), None if operator is None else public_hex(operator))
    enrollment = history.enrollment.header
    backend = backend_of(enrollment, srs)
    remembered = check_proofs(folder, history, backend, cache=cache)
    answered = wanted is None or wanted in history.answered
    require(answered, Check.ANSWERED, "no certificate in this chain answers the request")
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
        request_answered_by=None if wanted is None else history.answered[wanted],
        release_checked=release is not None,
        log_size=None if log is None else log.checkpoint.size,
        withdrawn=log is not None and history.enrollment.digest in log.withdrawn,
        checked_before=remembered,
        backend=enrollment.backend,
        setup=backend.setup,
        not_shown=(*NOT_SHOWN, NOT_SHOWN_WITHOUT_LOG if log is None else NOT_SHOWN_WITH_LOG),
    )


@unusable_on_os_errors()
def verified_history(evidence: StrPath, srs: StrPath | None = None) -> History:
    """The history in an evidence folder, once all of its signatures, links and proofs hold."""
    folder = EvidenceFolder(Path(evidence))
    history = History(folder.enrollment())
    check_proofs(folder, history, backend_of(history.enrollment.header, srs), cache=True)
    return history


def _request_digest(path: Path) -> str:
    try:
        record = parse(read_capped(path, MAX_RECORD_BYTES), Request)
        record.check_signer(record.header.requester)
    except Rejected as error:
        raise InputError(f"{path}: {error.reason}; give the file that `request` wrote") from None
    return record.digest
