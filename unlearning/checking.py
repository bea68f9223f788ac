"""The accuracy check of `unlearn`: a step is applied only if the accuracy on some data holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ..circuits.errors import InputError
from .data import Data
from .masks.budget import MAX_DROP
from .released import Released

LEAST_RECORDS = 30  # with fewer, sampling error would excuse almost any loss

_STANDARD_ERRORS = 1.645  # a one-sided test at 5%


@dataclass(frozen=True)
class Measured:
    """The accuracy on one data set before and after a step, and the sampling error of its fall."""

    name: str
    records: int
    before: float
    after: float
    error: float


class AccuracyCheck:
    """Lets a step through only if the accuracy holds on every one of some data sets.

    Give it to `zkunlearn.prover.unlearn` or `dry_run` as `check`. `data` maps names, which messages
    use, to labelled data. The accuracy may fall by `max_drop` beyond sampling error. Afterwards,
    `results` holds what was measured, whether or not the step was refused.
    """

    def __init__(self, data: Mapping[str, Data], max_drop: float = MAX_DROP) -> None:
        if not isinstance(data, Mapping) or not data:
            raise InputError('give the data to check by name, such as {"test": (x, y)}')
        if not 0 <= max_drop <= 1:
            raise InputError("--max-drop is a share of accuracy from 0 to 1, such as 0.03")
        self._data = data
        self._max_drop = max_drop
        self._before: dict[str, torch.Tensor] = {}
        self.results: list[Measured] = []

    def prepare(self, release: Path) -> None:
        """Score the release as it is, so that unusable data is noticed before any proving."""
        self.results = []
        self._before = self._scores(Released(release))

    def objection(self, release: Path, weights: Mapping[str, np.ndarray]) -> str | None:
        """Why the release may not have these weights, or None if the accuracy holds."""
        after = self._scores(Released(release, weights))
        self.results = [_compared(name, self._before[name], after[name]) for name in self._data]
        for result in self.results:
            if result.records < LEAST_RECORDS:
                return (
                    f"{result.name} has {result.records} records, which cannot show that the "
                    f"accuracy holds; check on at least {LEAST_RECORDS}"
                )
            if not result.before - result.after <= self._max_drop + result.error:
                return (
                    f"the accuracy on {result.name} would fall from {result.before:.1%} to "
                    f"{result.after:.1%}, by more than the {100 * self._max_drop:.3g} points of "
                    f"--max-drop and {100 * result.error:.1f} of sampling error; if the step "
                    "deletes a class or records on purpose, check only on those that stay"
                )
        return None

    def _scores(self, model: Released) -> dict[str, torch.Tensor]:
        """Each record's score. The seed makes a loader that shuffles repeat its order."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return {name: model.right(data).double() for name, data in self._data.items()}


def _compared(name: str, before: torch.Tensor, after: torch.Tensor) -> Measured:
    """Both models score the same records, so the error is that of the records' differences."""
    if len(before) != len(after):
        raise InputError(f"{name} gives other records each time that it is read; give fixed data")
    error = _STANDARD_ERRORS * float((before - after).std(correction=0)) / len(before) ** 0.5
    return Measured(name, len(before), float(before.mean()), float(after.mean()), error)
