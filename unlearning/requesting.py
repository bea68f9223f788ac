"""The requester's step: choose a mask that forgets some data, and sign a request for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ..circuits import keys
from ..circuits.envelope import MAX_RECORD_BYTES, parse
from ..circuits.errors import Error, InputError
from ..circuits.evidence import ENROLLMENT
from ..circuits.files import StrPath, read_capped, replace_file
from ..circuits.mask import Mask
from ..circuits.receipts import timestamp
from ..circuits.records import (
    EDITED,
    FIXED_SIZE,
    MAX_MILLIONTHS,
    MILLION,
    NOT_NEEDED,
    Outcome,
    Reference,
    Report,
    Request,
)
from ..circuits.release import EDITABLE
from ..circuits.requests import sign_request
from ..prover.fisher import DAMPING, Fisher
from ..prover.workspace import Workspace
from ..verifier.history import History, PendingRequests
from .data import Data
from .masks.budget import MAX_DROP, Budget, Cost, accuracy
from .masks.fixed_size import COMPENSATED, SCORES, ZK_APEX, fill
from .masks.goals import Goal
from .masks.pending import given_requests, requests_in
from .masks.scoring import read
from .masks.search import goals_of, search
from .masks.start import Start, from_copy, from_release, history_at, is_workspace
from .recipes import Train
from .requested import Requested
from .signing import RecordsOpening, commit_records, opening_path, record_digests


@dataclass(frozen=True)
class _Found:
    """How a request's mask came out."""

    outcome: Outcome
    reference: Reference
    masked: int
    forget_accuracy: tuple[float, float]
    target_accuracy: float | None
    cost: Cost


def request(
    evidence: StrPath,
    model: nn.Module | None,
    forget: Data,
    retain: Data,
    out: StrPath | None = None,
    *,
    holdout: Data | None = None,
    train: Train | None = None,
    base: nn.Module | None = None,
    pending: Sequence[bytes | StrPath] | None = None,
    fraction: float | None = None,
    key: keys.PrivateKey = None,
    max_drop: float = MAX_DROP,
    score: str = COMPENSATED,
    damping: float = DAMPING,
    digests: Sequence[bytes] | None = None,
    commitment: str | None = None,
) -> Requested:
    """Make a signed request, and write it to the file `out`. `model` is left as it is.

    If `evidence` is a workspace, the mask is measured on its release, and `model` is None or gives
    only the architecture. If it is an evidence folder, the mask is a forecast on `model`, a copy of
    the enrolled model, and `damping` is the operator's for Fisher blocks.

    Classes that `retain` lacks are forgotten whole. Otherwise each record is taken to what a model
    that never saw it would say, as judged by the recipe `train`, by the model `base`, or by a cheap
    learner. `holdout` has records that the model never saw. `fraction` fixes the mask's size
    instead, and `score` may be "zk-apex", for that paper's ranking.

    The mask is searched on top of the `pending` requests: by default, the unanswered ones in the
    folder of `out`. The request commits to the records by their `digests`, which are by default
    those of `forget`, and the opening is written beside it. A `commitment` takes the place of both.

    Raises `CannotForget` if the chain would lose more accuracy than `max_drop` beyond sampling
    error, or if no mask forgets the data, and `InputError` for unusable input.
    """
    source, signer = Path(evidence), keys.private_key(key)
    out = None if out is None else Path(out)
    history = history_at(source, with_model=model is not None)
    _check_arguments(out, keys.public_hex(signer.public_key()), history, fraction, max_drop)
    if score not in SCORES:
        raise InputError(f"--score is one of {', '.join(SCORES)}")
    Fisher(damping=damping)
    data, searching = (forget, retain, holdout), fraction is None
    if model is None or is_workspace(source):
        start = from_release(Workspace(source), model, data, searching=searching)
    else:
        start = from_copy(history, model, data, damping, searching=searching)
    history, job, simulation = start.history, start.job, start.simulation
    if score == ZK_APEX and job.regression:
        raise InputError(f"--score {ZK_APEX} is for classes and text, and these labels are numbers")
    if pending is None:
        pending = requests_in(history, out.parent) if out is not None and searching else ()
    waiting = given_requests(history, pending)

    if fraction is None:
        edited = bool(history.mask.count() or waiting.mask.count())
        goals = goals_of(
            job, simulation.editables, train, base, on_copy=start.on_copy, edited=edited
        )
        found = _searched(start, waiting, goals, max_drop, score)
    else:
        found = _filled(start, waiting, round(fraction * simulation.size), score)

    opening = None
    if commitment is None:
        commitment, opening = commit_records(digests or record_digests(forget))
    report = _report(start, waiting, found, commitment, max_drop)
    tensors = history.enrollment.header.tensors
    added = (now & ~history.mask.view(k) for k, now in enumerate(simulation.masks()))
    mask = Mask.empty(tensors) if found.outcome == NOT_NEEDED else Mask.of(tensors, added)
    signed = sign_request(mask, history.enrollment.digest, history.latest.digest, signer, report)
    history.admit([signed])
    if out is not None:
        _write(out, signed, opening)
    return Requested(
        masked=found.masked,
        fraction=found.masked / simulation.size,
        whole_class=job.whole_class,
        forget_accuracy=found.forget_accuracy,
        retain_accuracy=(found.cost.before, found.cost.after),
        target_accuracy=found.target_accuracy,
        outcome=found.outcome,
        basis=report.basis,
        reference=found.reference,
        unseen=job.judged_unseen,
        regression=job.regression,
        cost_measured=job.measures_cost,
        spent=found.cost.spent,
        max_drop=max_drop,
        pending=len(report.includes),
        data=signed,
        opening=opening,
    )


def _budget(start: Start, spent: float, max_drop: float) -> Budget:
    """The earlier requests' own figures add up. Where some state none, a copy shows the loss."""
    before = accuracy(start.job)
    if start.enrolled_accuracy is not None:
        spent = start.enrolled_accuracy - before
    return Budget(start.job, max_drop, spent, before)


def _searched(
    start: Start, waiting: PendingRequests, goals: Callable[[], Goal], max_drop: float, score: str
) -> _Found:
    """No edit is needed only if that is so both with and without the pending masks."""
    simulation, goal = start.simulation, goals()
    first, distance = goal.measure()
    if waiting.mask.count():
        start.apply(waiting.mask)
        goal = goals()
        distance += goal.measure()[1]
    budget, free = _budget(start, waiting.spent, max_drop), simulation.free
    last, outcome = first, NOT_NEEDED
    if distance:
        last, outcome = search(simulation, start.job, goal, budget, score), EDITED
    masked = free - simulation.free
    accuracies, cost = (first.accuracy, last.accuracy), budget.check() if masked else budget.cost()
    return _Found(outcome, goal.reference, masked, accuracies, goal.target_accuracy, cost)


def _filled(start: Start, waiting: PendingRequests, count: int, score: str) -> _Found:
    job, simulation = start.job, start.simulation
    start.apply(waiting.mask)
    if not (free := simulation.free):
        raise InputError("the mask would be empty: every editable weight is zeroed already")
    budget, some = _budget(start, waiting.spent, 1), job.forget[: len(job.judges) + job.round_size]
    before = read(job.classifier, some, "Reading the forget data").accuracy
    fill(simulation, job, count, score)
    after = read(job.classifier, some, "Reading the forget data").accuracy
    return _Found(FIXED_SIZE, "none", free - simulation.free, (before, after), None, budget.cost())


def _report(
    start: Start, waiting: PendingRequests, found: _Found, commitment: str, max_drop: float
) -> Report:
    def millionths(share: float) -> int:
        return max(min(round(share * MILLION), MAX_MILLIONTHS), -MAX_MILLIONTHS)

    edits = found.outcome != NOT_NEEDED
    return Report(
        time=timestamp(),
        records=commitment,
        outcome=found.outcome,
        basis="copy" if start.on_copy else "release",
        reference=found.reference,
        drop=millionths(found.cost.drop) if edits else 0,
        error=millionths(found.cost.error),
        budget=millionths(max_drop),
        unseen=start.job.judged_unseen,
        includes=waiting.includes if edits else {},
    )


def _write(out: Path, signed: bytes, opening: RecordsOpening | None) -> None:
    """Write the request and its opening. That of an answered request in its place is kept."""
    out.parent.mkdir(parents=True, exist_ok=True)
    if (path := opening_path(out)).exists() and (earlier := _digest_of(out)):
        path.rename(opening_path(out.with_name(f"{out.name}.{earlier[:16]}")))
    if opening is not None:
        replace_file(path, opening.text())
    replace_file(out, signed)


def _digest_of(path: Path) -> str | None:
    try:
        return parse(read_capped(path, MAX_RECORD_BYTES), Request).digest
    except Error:
        return None


def _check_arguments(
    out: Path | None, signer: str, history: History, fraction: float | None, max_drop: float
) -> None:
    header = history.enrollment.header
    # An answered request may be replaced, since the evidence has a copy of it.
    if out is not None and out.exists() and _digest_of(out) not in history.answered:
        raise InputError(f"{out} exists already; choose another name")
    if out is not None and any((out.parent / name).exists() for name in (ENROLLMENT, EDITABLE)):
        raise InputError(f"{out.parent} is public, and a request's opening is not; write elsewhere")
    if signer not in header.requesters:
        raise InputError(f"the key {signer} may not make requests; give an enrolled one with --key")
    if not 0 <= max_drop <= 1:
        raise InputError("--max-drop is a share of the accuracy, from 0 to 1")
    if fraction is not None and not 0 <= fraction <= 1:
        raise InputError("--fraction is a share of the editable weights, above 0 and at most 1")
    if fraction is not None and not round(fraction * header.size):
        raise InputError(
            f"the mask would be empty; give --fraction of at least {1 / header.size:.2g}"
        )
