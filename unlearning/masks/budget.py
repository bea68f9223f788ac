"""The accuracy that a chain's deletions may cost in all, counted from the enrolled model."""

import math
from dataclasses import dataclass

from ...circuits.errors import CannotForget
from .job import Job
from .scoring import read

MAX_DROP = 0.03


@dataclass(frozen=True)
class Cost:
    """The accuracy on the judges before and after one request, and its sampling error."""

    before: float
    after: float
    error: float
    spent: float  # by the whole chain, with this request


def accuracy(job: Job) -> float:
    """The model's accuracy on the job's judges, as it now is."""
    return read(job.classifier, job.judges, "Measuring accuracy").accuracy


class Budget:
    """Measures what a request costs, on top of what earlier requests have `spent`."""

    def __init__(self, job: Job, max_drop: float, spent: float, before: float) -> None:
        self._job, self._max_drop, self._spent, self._before = job, max_drop, spent, before

    def cost(self) -> Cost:
        """The cost of the mask so far."""
        right = read(self._job.classifier, self._job.judges, "Measuring accuracy").right
        after, error = float(right.mean()), float(right.std(correction=0)) / math.sqrt(len(right))
        return Cost(self._before, after, error, self._spent + self._before - after)

    def check(self) -> Cost:
        """The same, or `CannotForget` if that is more than the budget allows."""
        cost = self.cost()
        if cost.spent <= self._max_drop + cost.error:
            return cost
        data = "unseen" if self._job.judged_unseen else "retained"
        hint = "" if self._job.judged_unseen else " --holdout would measure the loss in real use."
        raise CannotForget(
            f"retrain: this deletion would take the accuracy on {data} data from {cost.before:.1%} "
            f"to {cost.after:.1%}, which is {100 * cost.spent:.1f} points below the enrolled model "
            f"and more than --max-drop allows. Nothing was written.{hint} Run `zkunlearn forget "
            "--method retrain` on the data that stays, and then `zkunlearn enroll --after "
            "DIR/evidence` on its result"
        )
