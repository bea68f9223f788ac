"""What every attack works on: the models, and bounded samples of the data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import nn

from ..circuits.errors import InputError, NotFinite
from ..unlearning.classifier import Classifier
from ..unlearning.data import Data, Source
from ..unlearning.models import load_exactly
from .findings import CannotRun, Conclusion
from .health import NOT_FINITE, Health, Skill, judge_health, skill
from .labels import matched_rows, need_classes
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
        need_classes(example := forget.sample(1))
        self.original, self._after = Classifier(before, example.x), after
        self.trainer, self.base, self._like = trainer, base, like or before
        self.forget = forget.sample(self.affordable(1, 128, _MOST_FORGET))
        self.retain = retain.sample(self.affordable(1, 128, _MOST_RETAIN))
        self._holdout = holdout.sample(self.affordable(1, 128, _MOST_RETAIN))
        self.classes = sorted(forget.classes)
        self.whole_class = forget.classes.isdisjoint(retain.classes)
        self.unseen = self.forget[:0]
        self.unmatched = 0  # forget records that are left out, as no unseen one has their class
        if not forget.classes.isdisjoint(holdout.classes):
            unseen = holdout.sample(self.affordable(1, 256, _MOST_UNSEEN), forget.classes)
            if (comparable := torch.isin(self.forget.y, unseen.y)).any():
                self.forget, self.unmatched = self.forget[comparable], int((~comparable).sum())
            self.unseen = unseen[matched_rows(unseen.y, self.forget.y)]
        self.counts = Counts(forget.count(), retain.count(), len(self.forget), len(self.unseen))

    def affordable(self, passes: int, least: int, most: int) -> int:
        """How many records an attack may take, if it makes this many forward passes of each."""
        return int(min(max(_ATTACK_FLOPS / (passes * self.original.flops), least), most))

    @cached_property
    def after(self) -> Classifier:
        """The model under attack. Raises `NotFinite` if its weights or scores are no numbers."""
        values = self._after.state_dict().values()
        if any(torch.is_tensor(own) and own.isnan().any() for own in values):
            raise NotFinite(NOT_FINITE.reason)
        after = Classifier(self._after, self.original.example)
        if self.original.classes != after.classes:
            raise InputError("the models before and after have different classes; give a real pair")
        return after

    def health(self) -> Health:
        """Whether the model under attack still works, beside the original."""
        before = self.skills(self.original)
        try:
            self.after.margins(self.forget, "Scoring")
            return judge_health(self.skills(self.after), before)
        except NotFinite:
            return NOT_FINITE

    def skills(self, model: Classifier) -> list[Skill | None]:
        """How well a model does on the holdout and on the retain data, in the classes that stay."""
        holdout = self._holdout
        if self.whole_class:
            holdout = holdout[~torch.isin(holdout.y, torch.tensor(self.classes))]
        return [
            skill(model.margins(own, "Scoring").right, own, causal=model.causal)
            for own in (holdout, self.retain)
            if len(own)
        ]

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
            reason = f"it needs {least} holdout records of the forget data's classes"
            raise CannotRun(reason, Conclusion.TOO_FEW)

    def input_range(self) -> tuple[float, float]:
        """For an attack that changes inputs by gradient steps."""
        if not self.forget.x.is_floating_point():
            raise CannotRun("the model's input is not one array of floats")
        both = (self.forget.x, self.retain.x)
        return min(float(x.min()) for x in both), max(float(x.max()) for x in both)
