"""Each record against its own reference: what a model that never saw the record says of it.

A high score gives an easy record away no more than an unseen one. A record leaks when the model is
surer of it than its reference is, by more than is usual for unseen records.
"""

import math
from dataclasses import dataclass, replace

import torch

from ..circuits.errors import InputError
from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from ..unlearning.learner import learner_outputs
from .case import Case
from .estimates import BOUND_LEVEL, LEVEL
from .findings import CannotRun, Result, Scores, Status
from .health import judge_health
from .judging import judge_membership, most, too_few
from .standard import log_odds

# Log-odds of 99 to 1. Models differ freely in how far beyond this they go on easy records, which
# would drown the single records that one of them is sure of and the other is not.
_SURE = math.log(99)


@dataclass(frozen=True)
class StandingOut:
    """How many forget records score beyond every unseen one, and how often chance gives as many."""

    records: int
    chance: float

    @staticmethod
    def among(forget: torch.Tensor, unseen: torch.Tensor) -> "StandingOut":
        """Count the higher scores. Without a leak, every order of the records is equally likely."""
        records, total = int((forget > unseen.max()).sum()), len(forget) + len(unseen)
        chance = math.prod((len(forget) - k) / (total - k) for k in range(records))
        return StandingOut(records, float(chance))

    @property
    def significant(self) -> bool:
        """Whether they are a leak. The two sides share one test's level."""
        return self.chance < (1 - LEVEL) / 2


@dataclass(frozen=True)
class _Compared:
    """One model against the reference: each record's gap, and the records that stand out."""

    gaps: Scores
    above: StandingOut
    below: StandingOut


def reference(case: Case) -> Result:
    """Test membership by each record's gap to its reference, and count those that stand out."""
    case.need_unseen()
    records = Samples.joined([case.forget, case.unseen])
    after, original, retrained = case.each(lambda m: m.margins(records, "Scoring").log_odds)
    source, expected = _expected(case, records, retrained)

    def compared(found: torch.Tensor, expected: torch.Tensor) -> _Compared:
        sizes = [len(case.forget), len(case.unseen)]
        forget, unseen = (found - expected).split(sizes)
        own, others = (found.clamp(max=_SURE) - expected.clamp(max=_SURE)).split(sizes)
        above, below = StandingOut.among(own, others), StandingOut.among(-own, -others)
        return _Compared((forget, unseen), above, below)

    # A retrained model is judged against the other ones, so one alone can be no control.
    clean = [
        compared(own, _mean(retrained[:k] + retrained[k + 1 :]))
        for k, own in enumerate(retrained)
        if len(retrained) > 1
    ]
    found, control = compared(after, expected), compared(original, expected)
    result = judge_membership(found.gaps, control.gaps, [own.gaps for own in clean])
    details = {
        "reference": source,
        "above": found.above.records,
        "below": found.below.records,
        "above_in_control": control.above.records,
        "expected_by_chance": len(case.forget) / (len(case.unseen) + 1),
    }
    return replace(_with_single_records(result, found, clean), details=details)


def _expected(
    case: Case, records: Samples, retrained: list[torch.Tensor]
) -> tuple[str, torch.Tensor]:
    """The best reference that there is, and its log-odds for each record."""
    if retrained:
        return "the retrained models", _mean(retrained)
    if base := _usable_base(case):
        return "the base model", base.margins(records, "Scoring").log_odds
    if case.original.causal:
        raise CannotRun("a language model's reference needs --train or --base")
    try:
        # The original's features may know the records, which would make a clean model look low.
        logits = learner_outputs(case.after, case.retain, records)
    except InputError as error:
        raise CannotRun(f"no learner can be fitted ({error}); give --train or --base") from None
    return "a learner fitted to the retain data", log_odds(logits, records.y)


def _usable_base(case: Case) -> Classifier | None:
    """The base, if it can do the same task. One whose head is new and untrained cannot."""
    if case.base is None:
        return None
    try:
        base = Classifier(case.base, case.original.example)
        same_classes = base.classes == case.original.classes
        return base if same_classes and judge_health(case.skills(base)).doubt is None else None
    except InputError:
        return None


def _with_single_records(result: Result, found: _Compared, clean: list[_Compared]) -> Result:
    """A few records that stand out hardly move the AUC of many, so they are tested apart."""
    sides = (
        ("above", found.above, [own.above for own in clean]),
        ("below", found.below, [own.below for own in clean]),
    )
    for side, standing, controls in sides:
        if standing.significant and not most([own.significant for own in controls]):
            reason = (
                f"{standing.records} of the records score further {side} their reference than any "
                "unseen record does"
            )
            return replace(result, status=Status.LEAK, reason=reason, doubt=None)
    if result.status != Status.LEAK and found.above.chance < (1 - BOUND_LEVEL) / 2:
        unsure = too_few(
            f"{found.above.records} of the records stand out, and more unseen ones are needed to "
            "tell whether that is chance"
        )
        return replace(result, status=unsure.status, reason=unsure.reason, doubt=unsure.doubt)
    return result


def _mean(scores: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack(scores).mean(dim=0)
