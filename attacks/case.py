"""What every attack works on: the models, and bounded samples of the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import nn

from ..circuits.errors import InputError
from ..unlearning.classifier import Classifier
from ..unlearning.data import Data, Samples, Source
from ..unlearning.models import load_exactly
from .findings import CannotRun
from .training import Trainer

_ATTACK_FLOPS = 2e12  # for one attack on one model, unless that leaves too few records
_MOST_FORGET, _MOST_UNSEEN, _MOST_RETAIN = 1000, 4000, 2000

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Counts:
    """How many records there are, and how many the audit used."""

    forget: int
    retain: int
    forget_used: int
    unseen_used: int


class Case:
    """`unseen` has the forget data's classes, in its proportions, so that classes tell nothing."""

    def __init__(
        self,
        before: nn.Module,
        after: nn.Module,
        data: tuple[Data, Data, Data],
        trainer: Trainer | None = None,
        base: nn.Module | None = None,
        like: nn.Module | None = None,
    ) -> None:
        self.sources = tuple(map(Source, data, ("forget", "retain", "holdout")))
        forget, retain, holdout = self.sources
        example = forget.sample(1).x
        self.original, self.after = Classifier(before, example), Classifier(after, example)
        if self.original.classes != self.after.classes:
            raise InputError("the models before and after have different classes; give a real pair")
        self.trainer, self.base, self._like = trainer, base, like or before
        self.forget = forget.sample(self.affordable(1, 128, _MOST_FORGET))
        self.retain = retain.sample(self.affordable(1, 128, _MOST_RETAIN))
        holdout.sample(1)
        self.classes = sorted(forget.classes)
        self.whole_class = forget.classes.isdisjoint(retain.classes)
        self.unseen = self.forget[:0]
        if not forget.classes.isdisjoint(holdout.classes):
            most = self.affordable(1, 256, _MOST_UNSEEN)
            self.forget, self.unseen = _matched(self.forget, holdout.sample(most, forget.classes))
        self.counts = Counts(forget.count(), retain.count(), len(self.forget), len(self.unseen))

    def affordable(self, passes: int, least: int, most: int) -> int:
        """How many records an attack may take, if it makes this many forward passes of each."""
        return int(min(max(_ATTACK_FLOPS / (passes * self.original.flops), least), most))

    @cached_property
    def retrained(self) -> list[Classifier]:
        """Models that never saw the forget data, one for each seed."""
        models = []
        for weights in self.trainer.retrained(self.sources[1]) if self.trainer else []:
            models.append(Classifier(self._like, self.original.example))
            if not load_exactly(models[-1].model, weights):
                raise InputError("--train must return a model of MODEL's architecture")
        return models

    def each(self, run: Callable[[Classifier], _Result]) -> tuple[_Result, _Result, list[_Result]]:
        """On the model after, on the original, and on each retrained model."""
        return run(self.after), run(self.original), [run(model) for model in self.retrained]

    def need_unseen(self, least: int = 2) -> None:
        """For an attack that compares with unseen records."""
        if len(self.unseen) < least:
            raise CannotRun(f"it needs {least} holdout records of the forget data's classes")

    def input_range(self) -> tuple[float, float]:
        """For an attack that changes inputs by gradient steps."""
        if not self.forget.x.is_floating_point():
            raise CannotRun("the model's input is not one array of floats")
        both = (self.forget.x, self.retain.x)
        return min(float(x.min()) for x in both), max(float(x.max()) for x in both)


def _matched(forget: Samples, unseen: Samples) -> tuple[Samples, Samples]:
    """Unseen records in the forget records' class proportions, as far as they allow."""
    forget = (
        forget[torch.isin(forget.y, unseen.y)] if torch.isin(forget.y, unseen.y).any() else forget
    )
    wanted = {int(label): int((forget.y == label).sum()) for label in forget.y.unique()}
    rows = {label: (unseen.y == label).nonzero()[:, 0] for label in wanted}
    ratio = max(min(len(rows[label]) / count for label, count in wanted.items()), 1)
    chosen = torch.cat([rows[label][: math.ceil(ratio * count)] for label, count in wanted.items()])
    return forget, unseen[chosen.sort().values]
