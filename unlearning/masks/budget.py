"""The accuracy that a chain's deletions may cost in all, counted from the enrolled model."""

import math
from dataclasses import dataclass

from ...circuits.errors import CannotForget
from ...prover.overview import retraining_commands
from .job import Job
from .scoring import read

MAX_DROP = 0.03
RETRAIN = "Nothing was written. Run `{}`, and then `{}`".format(
    *retraining_commands("DIR/evidence")
)


@dataclass(frozen=True)
class Cost:
    """The accuracy on the judges before and after one request, and its sampling error."""

    before: float
    after: float
    drop: float  # what the request counts as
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
        after, spread = float(right.mean()), float(right.std(correction=0))
        error = (spread if self._job.measures_cost else max(spread, 0.5)) / math.sqrt(len(right))
        drop = self._before - after
        # The other classes gain from losing a rival, which is no credit for later deletions.
        drop = max(drop, 0) if self._job.whole_class else drop
        return Cost(self._before, after, drop, error, self._spent + drop)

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
            f"and more than --max-drop allows.{hint} {RETRAIN}"
        )
