"""Whether a model still works on the data that stays. A wrecked model leaks nothing either."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..unlearning.data import Samples
from ..unlearning.texts import PADDING
from .estimates import BOUND_Z, Reading, share, wilson
from .findings import Conclusion

_NEAR_CHANCE = 0.1  # of the way from guessing to getting everything right
_LEAST_KEPT = 0.5  # of the original's lead over guessing
_LEAST_TO_CONDEMN = 20  # records


@dataclass(frozen=True)
class Skill:
    """A model's accuracy on one set of records, and what a constant answer would get there.

    Each class counts equally, so that always naming the commonest one is no skill. `records` is
    the number of equally weighted records that would give the same error.
    """

    accuracy: Reading
    chance: float
    records: float

    @property
    def floor(self) -> float:
        """The accuracy up to which a model is near chance."""
        return self.chance + _NEAR_CHANCE * (1 - self.chance)

    @property
    def shown(self) -> bool:
        """Whether the model is above that floor, beyond sampling error."""
        return self.accuracy.low > self.floor


@dataclass(frozen=True)
class Health:
    """Whether the model was shown to work. If not, `doubt` is a broken model or too few records."""

    doubt: Conclusion | None
    reason: str


NOT_FINITE = Health(Conclusion.BROKEN, "the model's weights or scores are NaN or infinite")


def skill(right: torch.Tensor, samples: Samples, *, causal: bool) -> Skill | None:
    """Measure a model from its hits. One class alone gives None, since a constant gets it right."""
    if causal:
        tokens = samples.x[samples.x != PADDING]
        commonest = float(tokens.bincount().max() / len(tokens))
        return Skill(share(right, BOUND_Z), commonest, len(right))
    groups = [right[samples.y == label].double() for label in samples.y.unique()]
    if len(groups) < 2:
        return None
    accuracy = sum(float(group.mean()) for group in groups) / len(groups)
    records = len(groups) ** 2 / sum(1 / len(group) for group in groups)
    return Skill(wilson(accuracy, records, BOUND_Z), 1 / len(groups), records)


def judge_health(after: Sequence[Skill | None], before: Sequence[Skill | None] = ()) -> Health:
    """Judge a model from its skill on each set, and the original's on the same sets if known."""
    for new, old in zip(after, before, strict=False):
        if new and old and old.shown:
            least = old.chance + _LEAST_KEPT * (old.accuracy.value - old.chance)
            if new.accuracy.high < least:
                reason = f"{_described(new)}, and the original got {old.accuracy.value:.1%}"
                return Health(Conclusion.BROKEN, reason)
    measured = [own for own in after if own]
    for own in measured:
        if own.shown:
            return Health(None, _described(own))
    largest = max(measured, key=lambda own: own.records, default=None)
    if largest and largest.records >= _LEAST_TO_CONDEMN and largest.accuracy.value <= largest.floor:
        return Health(Conclusion.BROKEN, _described(largest))
    return Health(
        Conclusion.TOO_FEW,
        "nothing shows that the model still works; give enough records of two or more classes "
        "that stay, with --retain or --holdout",
    )


def _described(found: Skill) -> str:
    return (
        f"the model gets {found.accuracy.value:.1%} of the data that stays right, where guessing "
        f"gets {found.chance:.1%}"
    )
