"""What a way of forgetting is, and the one training loop that they share."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import nn

from ...circuits.errors import CannotForget, NotFinite
from ...circuits.progress import track
from ..classifier import Classifier
from ..data import Samples
from ..margins import class_scores
from ..recipes import Train

Step = torch.Tensor | tuple[torch.Tensor, Callable[[], None]]

_LEAST_BATCH = 16
_GUARD_RECORDS = 1000


@dataclass(frozen=True)
class Guarantee:
    """What a result is worth. Only the kind "certified" has an epsilon and a delta."""

    kind: Literal["exact", "certified", "none", "proved edit"]
    text: str
    epsilon: float | None = None
    delta: float | None = None


NO_GUARANTEE = Guarantee("none", "This is a heuristic: nothing bounds what the model still holds.")


@dataclass
class Run:
    """One job. A method edits `model`, which is a copy, in evaluation mode."""

    model: Classifier
    forget: Samples
    retain: Samples
    holdout: Samples | None = None
    attribute: torch.Tensor | None = None  # each retain record's group, for feature unlearning
    max_drop: float = 1.0
    seeded: bool = False  # whether the user fixed the seed, which makes noise predictable
    train: Train | None = None
    base: Classifier | None = None  # a public model that never saw the data
    state: Path | None = None
    fixed: dict[str, Any] = field(default_factory=dict)  # settings that the state decided
    after_step: Callable[[], None] | None = None
    pace: float = 1.0  # the share of the learning rate that is in force

    def __post_init__(self) -> None:
        self.original = self.model.copy()
        self._judges = self.retain[torch.randperm(len(self.retain))[:_GUARD_RECORDS]]
        if self.holdout is not None:  # a model loses far more on records that it has memorised
            staying = self.holdout[torch.isin(self.holdout.y, self.retain.y)][:_GUARD_RECORDS]
            self._judges = staying if len(staying) >= 30 else self._judges

    @property
    def weights(self) -> list[torch.Tensor]:
        """All of the model's parameters."""
        return list(self.model.model.parameters())

    @cached_property
    def accuracy_before(self) -> float:
        """On the retain data, or on holdout records of its classes."""
        return self.original.margins(self._judges, "Measuring retain accuracy").accuracy

    def guard(self) -> float:
        """That accuracy now. Stops the run if it has fallen too far."""
        now = self.model.margins(self._judges, "Measuring retain accuracy").accuracy
        if self.accuracy_before - now > self.max_drop:
            advice = "try other settings, such as a lower lr, or another method"
            if self.fixed:
                advice = "the state has forgotten already, so repeat this to get the model as it is"
            raise CannotForget(
                f"this would wreck the model: retain accuracy has fallen from "
                f"{self.accuracy_before:.1%} to {now:.1%}, which is more than --max-drop allows; "
                f"no model was written: {advice}"
            )
        return now

    def loss(self, batch: Samples) -> torch.Tensor:
        """The model's mean cross-entropy."""
        return self.model.judged(batch).losses.mean()

    def log_probabilities(
        self, batch: Samples, model: Classifier | None = None, temperature: float = 1
    ) -> torch.Tensor:
        """Of each class, under the model or a teacher."""
        return (class_scores((model or self.model)(batch.x)) / temperature).log_softmax(dim=-1)


@dataclass(frozen=True)
class Method:
    """Subclass it as a frozen dataclass, with its settings as fields, and write `steps`."""

    name: ClassVar[str] = "custom"
    recovers: ClassVar[bool] = False  # whether its accuracy may dip, so that only the end counts
    anneals: ClassVar[bool] = False  # whether its learning rate falls from epoch to epoch
    wraps: ClassVar[bool] = True  # whether WARP may wrap it
    for_text: ClassVar[bool] = False  # whether it also suits a language model
    of_attribute: ClassVar[bool] = False  # whether it forgets an attribute, and keeps the records

    lr: float = 0.01
    epochs: int = 5
    batch_size: int = 64
    clip: float = 1.0  # the longest gradient

    def steps(self, run: Run) -> Iterator[Step]:
        """Yield each step's loss, or a pair of it and a function that then edits the gradients."""
        raise NotImplementedError

    def optimizer(self, weights: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        """SGD with momentum."""
        return torch.optim.SGD(weights, self.lr, momentum=0.9)

    def apply(self, run: Run) -> Guarantee:
        """Edit `run.model`, or put another in its place."""
        self.descend(run, self.steps(run))
        return NO_GUARANTEE

    @torch.enable_grad()
    def descend(self, run: Run, steps: Iterator[Step]) -> None:
        """The training loop."""
        weights = [weight.requires_grad_(True) for weight in run.weights]
        optimizer = self.optimizer(weights)
        rates = [group["lr"] for group in optimizer.param_groups]
        try:
            for step in steps:
                loss, steer = step if isinstance(step, tuple) else (step, None)
                optimizer.zero_grad()
                loss.backward()
                if steer is not None:
                    steer()
                nn.utils.clip_grad_norm_(weights, self.clip)
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * run.pace
                optimizer.step()
                if run.after_step is not None:
                    run.after_step()
        except NotFinite:
            raise CannotForget(
                "the weights diverged; nothing was written: try a lower lr"
            ) from None
        optimizer.zero_grad()

    def each_epoch(self, run: Run) -> Iterator[int]:
        """The epochs' numbers, with progress, and with the guard between them."""
        for epoch in track(range(self.epochs), f"{self.name}, epochs", self.epochs):
            if epoch and not self.recovers:
                run.guard()
            run.pace = (1 + math.cos(math.pi * epoch / self.epochs)) / 2 if self.anneals else 1
            yield epoch

    def rows(self, run: Run, count: int) -> Sequence[torch.Tensor]:
        """One pass over `count` records in a random order, in batches that fit in memory."""
        size = min(self.batch_size, max(run.model.batch_size, _LEAST_BATCH))
        return torch.randperm(count).tensor_split(-(-count // size)) if count else ()

    def batches(self, run: Run, data: Samples) -> Iterator[Samples]:
        """One pass over some data."""
        return (data[rows] for rows in self.rows(run, len(data)))

    def endless(self, run: Run, data: Samples) -> Iterator[Samples]:
        """Pass after pass."""
        while len(data):
            yield from self.batches(run, data)


@dataclass(frozen=True)
class Training(Method):
    """Plain training on the retain data."""

    recovers: ClassVar[bool] = True
    anneals: ClassVar[bool] = True

    lr: float = 1e-3
    epochs: int = 20

    def optimizer(self, weights: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        """Adam."""
        return torch.optim.Adam(weights, self.lr, fused=True)

    def steps(self, run: Run) -> Iterator[Step]:
        """Cross-entropy."""
        for _ in self.each_epoch(run):
            yield from map(run.loss, self.batches(run, run.retain))
