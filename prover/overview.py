"""Where a workspace stands: its steps, its budget, and what its operator should do next."""

import shlex
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ..circuits.ezkl.columns import MAX_STEPS as MAX_EZKL_STEPS
from ..circuits.files import StrPath
from ..circuits.records import EDITED, EZKL, FIXED_SIZE, MILLION, NOT_NEEDED, Report
from ..verifier.history import History
from .workspace import Workspace

UNSTATED = "unstated"  # the outcome of a request that has no report
_WORDS = {
    EDITED: "edited to the target",
    NOT_NEEDED: "no edit was needed",
    FIXED_SIZE: "a mask of fixed size",
    UNSTATED: "outcome not stated",
}
_BASES = {"release": "measured on the release", "copy": "a forecast"}


@dataclass(frozen=True)
class AnsweredRequest:
    """What a request says of itself. One in format version 1 has no time, basis or drop."""

    digest: str
    outcome: str  # edited, not-needed, fixed-size or unstated
    time: str | None  # when it was made, in UTC
    basis: str | None  # release or copy, as far as the chain bears it out
    drop: float | None  # the accuracy that it cost, as a share


@dataclass(frozen=True)
class StepStatus:
    """One step of the chain. Its time is that of its newest request."""

    step: int
    time: str | None
    requests: tuple[AnsweredRequest, ...]

    def summary(self) -> str:
        """The step on one line."""
        kinds = Counter((request.outcome, request.basis) for request in self.requests)
        parts = [
            f"{_counted(count, 'request')}: {_WORDS[outcome]}"
            + (f" ({_BASES[basis]})" if basis else "")
            for (outcome, basis), count in kinds.items()
        ]
        return f"  {self.step:>4}  {self.time or 'no date':<20}  {'; '.join(parts)}"


@dataclass(frozen=True)
class Budget:
    """The accuracy that the chain may lose, and has lost, by its requests' figures, as shares."""

    allowed: float  # the --max-drop of the newest request
    used: float
    left: float
    error: float  # the newest request's sampling error
    unseen: bool  # whether every request measured on data that the model never saw
    uncounted: int  # requests that state no figures

    def summary(self) -> list[str]:
        """The budget in plain words, as lines."""
        lines = [
            f"Budget: {100 * self.used:.1f} of {100 * self.allowed:.1f} points of accuracy used, "
            f"{100 * self.left:.1f} left (sampling error {100 * self.error:.1f})."
        ]
        if not self.unseen:
            lines.append("  Some of that was measured on training data; --holdout avoids this.")
        if self.uncounted:
            lines.append(
                f"  That leaves out {_counted(self.uncounted, 'request')} without figures."
            )
        return lines


@dataclass(frozen=True)
class ReplacedModel:
    """The model that this one was enrolled after."""

    enrollment: str
    steps: int
    requests: int  # that it and all models before it answered, and this chain does not certify


@dataclass(frozen=True)
class Status:
    """The state of a workspace. `zkunlearn status --json` prints these fields."""

    enrollment: str
    backend: str
    editable_weights: int
    masked_weights: int
    guard: str  # what the guard of `unlearn` estimates: predictions or layer-output
    predecessor: ReplacedModel | None
    steps: tuple[StepStatus, ...]
    budget: Budget | None  # None until a request has stated one
    retrain: bool  # whether this model should take no more deletions
    advice: str
    commands: tuple[str, ...]  # that follow the advice

    def summary(self) -> list[str]:
        """The status in plain words, as lines."""
        estimate = "predictions" if self.guard == "predictions" else "each layer's output"
        lines = [
            f"Model {self.enrollment}, with the {self.backend} backend.",
            f"{self.masked_weights:,} of {self.editable_weights:,} editable weights are zeroed. "
            f"The guard of `unlearn` judges a step by the change in {estimate}.",
        ]
        if self.predecessor is not None:
            lines.append(
                f"It replaces the model {self.predecessor.enrollment}. This chain does not "
                f"certify the {_counted(self.predecessor.requests, 'request')} answered before."
            )
        lines.append("Steps:" if self.steps else "There are no steps yet.")
        lines += [step.summary() for step in self.steps]
        lines += self.budget.summary() if self.budget else ["Budget: no request has stated one."]
        return [*lines, f"Next: {self.advice}", *(f"  {command}" for command in self.commands)]


def status(workspace: StrPath) -> Status:
    """Describe a workspace. It checks signatures and links, and leaves the proofs to `verify`.

    Raises `InputError`, naming what is missing, if the workspace is damaged.
    """
    space = Workspace(Path(workspace))
    with space.held():
        history = space.history()
        guard = "predictions" if space.sensitivity.exists() else "layer-output"
    header, budget = history.enrollment.header, _budget(history)
    predecessor = None
    if header.predecessor is not None:
        replaced = header.predecessor.models[0]
        predecessor = ReplacedModel(
            replaced.enrollment, replaced.steps, header.predecessor.requests
        )
    reason = _reason_to_retrain(history, budget)
    advice, commands = _carrying_on(space) if reason is None else _retraining(space, reason)
    return Status(
        enrollment=history.enrollment.digest,
        backend=header.backend,
        editable_weights=header.size,
        masked_weights=history.mask.count(),
        guard=guard,
        predecessor=predecessor,
        steps=_steps(history),
        budget=budget,
        retrain=reason is not None,
        advice=advice,
        commands=commands,
    )


def _steps(history: History) -> tuple[StepStatus, ...]:
    by_step: dict[int, list[AnsweredRequest]] = {}
    for digest, step in history.answered.items():
        by_step.setdefault(step, []).append(_answered(history, digest))
    return tuple(
        StepStatus(step, max((r.time for r in requests if r.time), default=None), tuple(requests))
        for step, requests in by_step.items()
    )


def _answered(history: History, digest: str) -> AnsweredRequest:
    report = history.reports[digest]
    if report is None:
        return AnsweredRequest(digest, UNSTATED, None, None, None)
    basis = history.bases[digest]
    return AnsweredRequest(digest, report.outcome, report.time, basis, report.drop / MILLION)


def _budget(history: History) -> Budget | None:
    reports: list[Report] = [report for report in history.reports.values() if report is not None]
    if not reports:
        return None
    allowed, used = reports[-1].budget / MILLION, max(history.spent, 0.0)
    return Budget(
        allowed=allowed,
        used=used,
        left=max(round(allowed - used, 6), 0.0),
        error=reports[-1].error / MILLION,
        unseen=all(report.unseen for report in reports),
        uncounted=len(history.reports) - len(reports),
    )


def _reason_to_retrain(history: History, budget: Budget | None) -> str | None:
    header = history.enrollment.header
    if budget is not None and budget.used > 0 and not budget.left:
        return "The budget is spent"
    if history.mask.count() == header.size:
        return "Every editable weight is zeroed"
    if header.backend == EZKL and history.steps >= MAX_EZKL_STEPS:
        return "The chain is full"
    return None


def _carrying_on(space: Workspace) -> tuple[str, tuple[str, ...]]:
    root = shlex.quote(str(space.root))
    return "unless `request` has said to retrain, nothing is due. To delete more:", (
        f"zkunlearn request {root} --forget DATA --retain DATA --holdout DATA --out FILE",
        f"zkunlearn unlearn {root} FILE",
    )


def _retraining(space: Workspace, reason: str) -> tuple[str, tuple[str, ...]]:
    advice = (
        f"retrain. {reason}. Leave all that was ever deleted out of --retain and --calibration:"
    )
    return advice, retraining_commands(shlex.quote(str(space.evidence)))


def retraining_commands(evidence: str) -> tuple[str, str]:
    """The commands that retrain a model, and enroll the result after the chain in `evidence`."""
    return (
        "zkunlearn forget --method retrain --model MODEL --train FILE.py:FUNCTION "
        "--forget DATA --retain DATA --out RETRAINED",
        "zkunlearn enroll MODEL --weights RETRAINED/model.safetensors --calibration DATA "
        f"--workspace NEW --after {evidence}",
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
