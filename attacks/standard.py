"""The standard verdict: forget accuracy, and membership inference from loss and confidence."""

from collections.abc import Callable

import torch

from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from ..unlearning.margins import Margins, class_scores
from .case import Case
from .findings import Result, Scores
from .judging import judge_class, judge_membership, judge_recovery


def scored(
    model: Classifier, sets: tuple[Samples, Samples], score: Callable[..., torch.Tensor]
) -> Scores:
    """A function of logits and labels, on the forget and on the unseen records."""
    forget, unseen = (
        score(model.logits(own, "Scoring").double(), own.y) if len(own) else torch.zeros(0)
        for own in sets
    )
    return forget, unseen


def right(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Whether the model gets each record right."""
    return Margins.of(logits, labels).right


def log_odds(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Of the true class. It ranks records as the loss does, and does not round to zero."""
    return Margins.of(logits, labels).log_odds


def confidence(logits: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    """The log-odds of the predicted class, which needs no label."""
    return log_odds(logits, class_scores(logits).argmax(dim=1))


def accuracy(case: Case) -> Result:
    """How many of the forget records the model gets right."""
    return judge_accuracy(case, lambda model: model)


def judge_accuracy(case: Case, prepare: Callable[[Classifier], Classifier]) -> Result:
    """Test each model once it is prepared.

    A class must be no better than chance, and records no different from unseen ones.
    """
    hits = case.each(lambda model: scored(prepare(model), (case.forget, case.unseen), right))
    if case.whole_class:
        return judge_class(*hits, case.after.classes)
    return judge_recovery(*hits, against_unseen=True)


def membership(score: Callable[..., torch.Tensor]) -> Callable[[Case], Result]:
    """The attack that thresholds this score."""

    def run(case: Case) -> Result:
        case.need_unseen()
        return judge_membership(*case.each(lambda m: scored(m, (case.forget, case.unseen), score)))

    return run
