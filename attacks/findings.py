"""What an attack found, and the rules that decide it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

import torch

from .estimates import Reading, across_seeds, auc, compare, exactly, share

LEAST_RECORDS = 10
NEEDS_RETRAINED = "only a retrained model can show how much of this is a leak; give --train"
RETRAINED_TOO = "it tells these records apart after retraining too"

Metric = Literal["auc", "share", "information"]
Scores = tuple[torch.Tensor, torch.Tensor]  # one for each forget record, and each unseen one


class Status(StrEnum):
    """How an attack ended. None of these means that the data is forgotten."""

    LEAK = "leak found"
    NONE = "none found by this attack"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


class CannotRun(Exception):
    """An attack lacks something. The message says what."""


@dataclass(frozen=True)
class Result:
    """An attack's reading on the model after unlearning, and on its controls."""

    status: Status
    reason: str
    after: Reading | None = None
    original: Reading | None = None
    unseen: Reading | None = None
    retrained: list[Reading] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    pictures: Any = None  # forgotten records and their reconstructions; never saved unless asked


@dataclass(frozen=True)
class Attack:
    """An attack, and what its attacker must hold."""

    name: str
    title: str
    holds: str
    metric: Metric
    run: Callable[[Any], Result]


def judge_membership(after: Scores, original: Scores, retrained: list[Scores]) -> Result:
    """Forget records against unseen ones. An AUC on either side of one half tells them apart."""
    found, control, clean = auc(*after), auc(*original), [auc(*scores) for scores in retrained]
    unseen = auc(after[1][::2], after[1][1::2]) if len(after[1]) > 1 else None
    side, mean = compare(found, exactly(0.5)), across_seeds(clean) if clean else None
    # Records that differ from the holdout data stand out even to a model that never saw them.
    shifted = bool(clean) and 2 * sum(abs(compare(r, exactly(0.5))) for r in clean) > len(clean)
    if (
        mean is not None
        and side
        and compare(found, mean if shifted else exactly(mean.value)) != side
    ):
        side = 0
    failed = RETRAINED_TOO if shifted else None
    status, reason = conclude(side, compare(control, exactly(0.5)) != 0, len(after[0]), failed)
    return Result(status, reason, found, control, unseen, clean)


def judge_recovery(
    after: Scores, original: Scores, retrained: list[Scores], *, against_unseen: bool
) -> Result:
    """The share of forget records that come out right, against unseen ones or a retrained model."""
    found, control, clean = share(after[0]), share(original[0]), [share(s[0]) for s in retrained]
    unseen = share(after[1]) if len(after[1]) else None
    if against_unseen and unseen is not None:
        side, works = compare(found, unseen), compare(control, share(original[1])) > 0
        if clean and compare(found, across_seeds(clean)) != side:
            side = 0
    elif clean:
        side = max(compare(found, across_seeds(clean)), 0)
        works = compare(control, across_seeds(clean)) > 0
    else:
        return Result(Status.INCONCLUSIVE, NEEDS_RETRAINED, found, control, unseen)
    return Result(*conclude(side, works, len(after[0])), found, control, unseen, clean)


def conclude(side: int, works: bool, records: int, failed: str | None = None) -> tuple[Status, str]:
    """From the side on which the model differs, and whether the attack works on the original."""
    if side > 0:
        return Status.LEAK, "the model shows more of this data than if it had never seen it"
    if side < 0:
        return Status.LEAK, "the forgotten data stands out, by scoring below data never seen"
    if records < LEAST_RECORDS:
        return Status.INCONCLUSIVE, f"it has fewer than {LEAST_RECORDS} records to judge by"
    if failed or not works:
        cause = failed or "it finds nothing even in the model that must leak"
        return Status.INCONCLUSIVE, f"its control failed: {cause}"
    return Status.NONE, "it works on its control, and finds nothing here"
