"""What an attack found, and how a whole check can end."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

import torch

from .estimates import Reading

Metric = Literal["auc", "share", "information"]
Scores = tuple[torch.Tensor, torch.Tensor]  # one for each forget record, and each unseen one


class Status(StrEnum):
    """How an attack ended. None of these means that the data is forgotten."""

    LEAK = "leak found"
    NONE = "none found by this attack"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not run"


class Conclusion(StrEnum):
    """How an audit or a spot check ended as a whole. Only `PASSED` speaks for the model."""

    PASSED = "passed"
    LEAK = "leak found"
    TOO_FEW = "too few records"
    CONTROL_FAILED = "control failed"
    BROKEN = "broken model"


class CannotRun(Exception):
    """An attack lacks something. The message says what, and `doubt` whether that is records."""

    def __init__(self, reason: str, doubt: Conclusion | None = None) -> None:
        super().__init__(reason)
        self.doubt = doubt


@dataclass(frozen=True)
class Result:
    """An attack's reading on the model after unlearning, and on its controls.

    `excess` is how far that reading lies above a clean model's, with the bounds that decide whether
    a material leak is ruled out. `doubt` is what kept an attack from clearing the model:
    too few records, a failed control or a broken model.
    """

    status: Status
    reason: str
    after: Reading | None = None
    original: Reading | None = None
    unseen: Reading | None = None
    retrained: list[Reading] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    pictures: Any = None  # forgotten records and their reconstructions; never saved unless asked
    excess: Reading | None = None
    doubt: Conclusion | None = None


@dataclass(frozen=True)
class Attack:
    """An attack, and what its attacker must hold."""

    name: str
    title: str
    holds: str
    metric: Metric
    run: Callable[[Any], Result]
