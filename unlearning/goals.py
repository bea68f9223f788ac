"""When a mask has forgotten enough: for a whole class, and for single records."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch

from ..circuits.errors import InputError
from .classifier import Classifier
from .data import Samples
from .margins import Margins


@dataclass(frozen=True)
class Reading:
    """How the copy does on the forget data. `excess` is above 0 while it has not forgotten."""

    accuracy: float
    excess: float
    target: float  # the accuracy that the goal aims at
    fall: float  # roughly how far the mean log-odds must fall


class Goal(Protocol):
    """What the search aims at."""

    @property
    def precision(self) -> float:
        """The search stops when it knows the size to within this share."""
        ...

    def read(self, classifier: Classifier) -> Reading:
        """Measure the copy as it now is."""
        ...


@dataclass(frozen=True)
class WholeClass:
    """Accuracy at or below chance, on the operator's model and on images outside the sample.

    Both differ from what the search sees, and it stops at its first lucky reading. So it aims at
    half of chance, less the sample's standard error.
    """

    forget: Samples
    precision: float = 0.2

    def read(self, classifier: Classifier) -> Reading:
        """Measure the copy as it now is."""
        margins = classifier.margins(self.forget, "Trying a mask")
        chance = 1 / classifier.classes
        allowed = chance / 2 - math.sqrt(chance / 2 * (1 - chance / 2) / len(self.forget))
        fall = float(margins.log_odds.quantile(1 - chance))
        return Reading(margins.accuracy, margins.accuracy - max(allowed, 0), chance, fall)


class Records:
    """The level of unseen records of the same classes, in accuracy and under a loss attack."""

    precision = 0.03  # going too far is a fault too: records that score badly stand out

    def __init__(self, forget: Samples, holdout: Samples) -> None:
        self.forget, self.holdout = forget, holdout
        size = int(max(forget.y.max(), holdout.y.max())) + 1
        wanted, found = (torch.bincount(s.y, minlength=size).double() for s in (forget, holdout))
        shares = (wanted / found)[holdout.y]
        if shares.sum() < len(forget) / 2:
            raise InputError("the holdout data lacks most of the forget data's classes; add them")
        self._shares = shares / shares.sum()  # so that the classes weigh as in the forget data

    def read(self, classifier: Classifier) -> Reading:
        """Measure the copy as it now is."""
        forget = classifier.margins(self.forget, "Trying a mask")
        unseen = classifier.margins(self.holdout, "Trying a mask")
        level = float(unseen.right.double() @ self._shares)
        excess = forget.accuracy - level + self._auc(forget, unseen) - 0.5
        fall = float(forget.log_odds.mean() - unseen.log_odds.double() @ self._shares)
        return Reading(forget.accuracy, excess, level, fall)

    def _auc(self, forget: Margins, unseen: Margins) -> float:
        """The chance that a forget record has a lower loss than an unseen one."""
        ranked = forget.log_odds.sort().values
        below = [torch.searchsorted(ranked, unseen.log_odds, right=side) for side in (False, True)]
        return 1 - float((below[0] + below[1]).double() @ self._shares) / (2 * len(ranked))
