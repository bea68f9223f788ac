"""The operator's main job: answer requests with a new release and a certificate."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from ..circuits import envelope, evidence, keys, release
from ..circuits.errors import InputError, Rejected
from ..circuits.files import StrPath, read_capped, write_new
from ..circuits.mask import Mask
from ..circuits.progress import track
from ..circuits.records import MAX_REQUESTS, NOT_NEEDED, Certificate
from ..verifier.backends import backend_of
from ..verifier.history import History, PendingRequests
from .backends import prover_of
from .damage import as_damage
from .guard import (
    StepRefused,
    Weights,
    measured_by_operator,
    objection_to_reports,
    objection_to_weights,
)
from .step import Step
from .witness import Witness
from .workspace import Workspace


class StepCheck(Protocol):
    """A caller's own test of a step, such as `zkunlearn.unlearning.AccuracyCheck`.

    Both methods run while the workspace is locked, and get its release as it is before the step.
    """

    def prepare(self, release: Path) -> None:
        """Called before the step is solved."""
        ...

    def objection(self, release: Path, weights: Mapping[str, np.ndarray]) -> str | None:
        """Why these editable weights may not be released, or None if they may."""
        ...


@dataclass(frozen=True)
class Unlearned:
    """What a step did."""

    step: int
    certificate: Path
    newly_masked: int
    masked: int
    requests: int
    not_needed: int  # how many of the requests say that their records needed no edit

    def summary(self) -> list[str]:
        """In plain words, as lines."""
        certificate = f"Certificate {self.step} is {self.certificate}."
        unchanged = f"{certificate} The release keeps its weights, and has a new opening."
        if self.not_needed == self.requests:
            return [
                "By the requester's report, no edit was needed: the records already score as if "
                "the model had never seen them.",
                unchanged,
            ]
        if self.newly_masked:
            lines = [f"Zeroed {self.newly_masked:,} more weights ({self.masked:,} in all)."]
        else:
            lines = ["Every weight that was asked for had been zeroed by an earlier step."]
        if self.not_needed:
            lines.append(f"For {self.not_needed} of {self.requests} requests, no edit was needed.")
        replaced = f"{certificate} The release has been replaced."
        return [*lines, replaced if self.newly_masked else unchanged]


@dataclass(frozen=True)
class DryRun:
    """What `unlearn` would do."""

    weights: dict[str, np.ndarray] = field(repr=False)  # the editable ones after the step, by name
    refusal: str | None  # why it would refuse the step, if it would


def unlearn(
    workspace: StrPath, *requests: StrPath, force: bool = False, check: StepCheck | None = None
) -> Unlearned:
    """Answer one or more request files with one step: solve, commit, prove, replace the release.

    The workspace changes all at once, and only after the new certificate has been verified.
    Raises `StepRefused`, with nothing changed, if the guard expects the step to wreck the model or
    if `check` objects to the new weights. `force` turns off the guard, and leaves `check` on.
    """
    space = Workspace(Path(workspace))
    with space.opened(), as_damage(space):
        history = space.history()
        tensors = history.enrollment.header.tensors
        texts, pending = _admit(history, requests)
        measured = measured_by_operator(history, texts)
        if not force:
            _refuse(_objection_to_requests(history, pending))
        if check is not None:
            check.prepare(space.release)
        mask = history.mask | pending.mask
        certificate, opening = _prove(space, history, pending.digests, mask)
        staged = release.EditableFile(space.staging / release.EDITABLE, tensors)
        newly_masked = mask.count() - history.mask.count()
        guarded = newly_masked > 0 and not force
        _refuse(_objection(space, pending, staged.stored, guarded, check, measured))

        number = history.steps + 1
        records = {evidence.request_name(number, k): text for k, text in enumerate(texts, start=1)}
        records[evidence.certificate_name(number)] = certificate
        for name, data in (records | {release.OPENING: opening.encode()}).items():
            write_new(space.staging / name, data)
        changed = [space.release / release.EDITABLE, space.release / release.OPENING]
        space.publish([*(space.evidence / name for name in records), *changed])
    outcomes = [report.outcome for report in pending.reports.values() if report is not None]
    return Unlearned(
        step=number,
        certificate=space.evidence / evidence.certificate_name(number),
        newly_masked=newly_masked,
        masked=mask.count(),
        requests=len(texts),
        not_needed=outcomes.count(NOT_NEEDED),
    )


def dry_run(
    workspace: StrPath, *requests: StrPath, force: bool = False, check: StepCheck | None = None
) -> DryRun:
    """Solve the step and judge it as `unlearn` would, but prove nothing and change nothing."""
    space = Workspace(Path(workspace))
    with space.held(), as_damage(space):
        history = space.history()
        tensors = history.enrollment.header.tensors
        texts, pending = _admit(history, requests)
        measured = measured_by_operator(history, texts)
        if check is not None:
            check.prepare(space.release)
        mask = history.mask | pending.mask
        source = release.EditableFile(space.release / release.EDITABLE, tensors)
        weights = [np.array(source.stored(index)) for index in range(len(tensors))]
        step = Step(source, space.factor, lambda index: tensors[index].view(weights[index]))
        for index in track(range(len(tensors)), "Solving", len(tensors)):
            step.solve(index, mask.view(index))
        reported = None if force else _objection_to_requests(history, pending)
        found = _objection(space, pending, weights.__getitem__, not force, check, measured)
    named = {tensor.name: values for tensor, values in zip(tensors, weights, strict=True)}
    return DryRun(named, reported or found)


def preview(workspace: StrPath, *requests: StrPath) -> dict[str, np.ndarray]:
    """The editable weights that `unlearn` would release, by name. Nothing is changed."""
    return dry_run(workspace, *requests, force=True).weights


def _admit(history: History, paths: Sequence[StrPath]) -> tuple[list[bytes], PendingRequests]:
    """Read and check the request files."""
    if not 1 <= len(paths) <= MAX_REQUESTS:
        raise InputError(f"give between 1 and {MAX_REQUESTS} request files")
    texts = []

    def read() -> Iterator[bytes]:
        for path in paths:
            texts.append(read_capped(Path(path), envelope.MAX_RECORD_BYTES))
            yield texts[-1]

    try:
        return texts, history.pending(read())
    except Rejected as error:
        path = paths[len(texts) - 1]
        raise InputError(f"{path}: {error.reason}; ask the requester for a new one") from error


def _objection_to_requests(history: History, pending: PendingRequests) -> str | None:
    """What speaks against the requests before anything is solved."""
    if carried := [digest for digest in pending.includes if digest not in pending.reports]:
        return (
            f"these requests carry the masks of {len(carried)} other(s) that you have not given, "
            f"such as {carried[0][:12]}; give those too, or use --force. If they were abandoned, "
            "delete their files and make these requests again"
        )
    return objection_to_reports(pending, history.spent)


def _objection(
    space: Workspace,
    pending: PendingRequests,
    after: Weights,
    guarded: bool,
    check: StepCheck | None,
    measured: bool,
) -> str | None:
    """What the caller's check, or else the guard, has against the new weights."""
    tensors = pending.mask.tensors
    if check is not None:
        named = {tensor.name: after(index) for index, tensor in enumerate(tensors)}
        if objection := check.objection(space.release, named):
            return objection
    if not guarded:
        return None
    before = release.EditableFile(space.release / release.EDITABLE, tensors)
    classes = any(report and report.reference == "chance" for report in pending.reports.values())
    return objection_to_weights(
        space, tensors, before.stored, after, deletes_classes=classes, measured=measured
    )


def _refuse(objection: str | None) -> None:
    if objection is not None:
        raise StepRefused(f"{objection}. Nothing was changed")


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
