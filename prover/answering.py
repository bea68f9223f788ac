"""The operator's main job: answer requests with a new release and a certificate."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..circuits import envelope, evidence, keys, release
from ..circuits.errors import InputError, Rejected
from ..circuits.files import StrPath, read_capped, write_new
from ..circuits.mask import Mask
from ..circuits.progress import track
from ..circuits.records import MAX_REQUESTS, Certificate
from ..verifier.backends import backend_of
from ..verifier.history import History
from .backends import prover_of
from .step import Step
from .witness import Witness
from .workspace import Workspace


@dataclass(frozen=True)
class Unlearned:
    """What a step did."""

    step: int
    certificate: Path
    newly_masked: int
    masked: int


def unlearn(workspace: StrPath, *requests: StrPath) -> Unlearned:
    """Answer one or more request files with one step: solve, commit, prove, replace the release.

    The workspace changes all at once, and only after the new certificate has been verified.
    """
    space = Workspace(Path(workspace))
    with space.opened(), _own_files(space):
        history = space.history()
        texts, digests, mask = _admit(history, requests)
        number, masked = history.steps + 1, history.mask.count()
        certificate, opening = _prove(space, history, digests, mask)
        records = {evidence.request_name(number, k): text for k, text in enumerate(texts, start=1)}
        records[evidence.certificate_name(number)] = certificate
        for name, data in (records | {release.OPENING: opening.encode()}).items():
            write_new(space.staging / name, data)
        changed = [space.release / release.EDITABLE, space.release / release.OPENING]
        space.publish([*(space.evidence / name for name in records), *changed])
    path = space.evidence / evidence.certificate_name(number)
    return Unlearned(number, path, mask.count() - masked, mask.count())


def preview(workspace: StrPath, *requests: StrPath) -> dict[str, np.ndarray]:
    """The editable weights that `unlearn` would release, by name. Nothing is changed."""
    space = Workspace(Path(workspace))
    with space.opened(), _own_files(space):
        history = space.history()
        _, _, mask = _admit(history, requests)
        tensors = history.enrollment.header.tensors
        source = release.EditableFile(space.release / release.EDITABLE, tensors)
        weights = [np.array(source.stored(index)) for index in range(len(tensors))]
        step = Step(source, space.factor, lambda index: tensors[index].view(weights[index]))
        for index in track(range(len(tensors)), "Solving", len(tensors)):
            step.solve(index, mask.view(index))
    return {tensor.name: values for tensor, values in zip(tensors, weights, strict=True)}


def _admit(history: History, paths: Sequence[StrPath]) -> tuple[list[bytes], tuple[str, ...], Mask]:
    if not 1 <= len(paths) <= MAX_REQUESTS:
        raise InputError(f"give between 1 and {MAX_REQUESTS} request files")
    texts = []

    def read() -> Iterator[bytes]:
        for path in paths:
            texts.append(read_capped(Path(path), envelope.MAX_RECORD_BYTES))
            yield texts[-1]

    try:
        return texts, *history.admit(read())
    except Rejected as error:
        path = paths[len(texts) - 1]
        raise InputError(f"{path}: {error.reason}; ask the requester for a new one") from error


def _prove(
    space: Workspace, history: History, digests: tuple[str, ...], mask: Mask
) -> tuple[bytes, release.Opening]:
    """Stage the new weights, and return their verified certificate and their opening."""
    enrollment, latest = history.enrollment, history.latest
    tensors, key = enrollment.header.tensors, keys.private_key(space.key)
    prover = prover_of(enrollment.header.backend, space)
    if history.steps >= prover.max_steps:
        raise InputError(
            f"the chain is full, at {prover.max_steps:,} steps; enroll the released model anew"
        )
    backend, opening = backend_of(enrollment.header, space.srs), release.read_opening(space.release)
    if opening.record != latest.digest:
        raise InputError(f"{space.release} is not the chain's last release; restore that one")
    last = latest.body if history.steps else None
    before = backend.stored_rows(enrollment.header, enrollment.body, last)
    witness = Witness(opening.blinds, read_capped(space.factor_blinds, envelope.MAX_RECORD_BYTES))

    source = release.EditableFile(space.release / release.EDITABLE, tensors)
    shutil.copy(source.path, space.staging / release.EDITABLE)
    target = release.EditableFile(space.staging / release.EDITABLE, tensors)
    step = Step(source, space.factor, lambda index: target.view(index, "r+"))
    header = Certificate(enrollment.digest, latest.digest, digests)
    body, witness = prover.prove_step(enrollment.header, header, before, witness, step, mask)

    data = envelope.seal(header, body, key)
    record = envelope.parse(data, Certificate)
    record.check_signer(enrollment.header.prover)
    backend.check_step(enrollment.header, record, mask, before)
    return data, release.Opening(1, record.digest, opening.salt, witness.weights)


@contextmanager
def _own_files(space: Workspace) -> Iterator[None]:
    """A failed check of the operator's own files is damage, not a lie."""
    try:
        yield
    except Rejected as error:
        advice = f"nothing was changed; restore {space.root} from a copy"
        raise InputError(f"the workspace is damaged: {error.reason}; {advice}") from error
