"""Grows a mask in stages, scoring the weights afresh for each.

One ranking is not enough: it holds only to first order, and on small networks no prefix of it
forgets a class at all.
"""

from typing import NamedTuple

from ..circuits.errors import CannotForget
from ..circuits.progress import log
from .goals import Goal, Reading
from .job import Job
from .simulation import ZK_APEX, Simulation

_FIRST_STAGE_FALL = 0.25  # of the whole fall of the log-odds that the goal needs
_STAGES_UNGUARDED = 4  # the retain accuracy is measured this often, and at the end
_FIRST_STAGE_SHARE = 0.02  # of the helpful weights, at most


class Found(NamedTuple):
    """Accuracies before and after, and the forget accuracy that was aimed at."""

    forget: tuple[float, float]
    retain: tuple[float, float]
    target: float | None


def fill(simulation: Simulation, job: Job, count: int) -> Found:
    """Grow the mask to a given size."""
    forget, retain, count = (
        job.forget_accuracy(),
        job.retain_accuracy(),
        min(count, simulation.free),
    )
    stages = 1 if simulation.score == ZK_APEX else 4  # that paper ranks once
    for size in sorted({count >> halvings for halvings in range(stages)} - {0}):
        simulation.rank(job.forget_batches(), job.retain_batches())
        simulation.keep(size - simulation.count)
    return Found((forget, job.forget_accuracy()), (retain, job.retain_accuracy()), None)


def search(simulation: Simulation, job: Job, goal: Goal, max_drop: float) -> Found:
    """Double the mask until it meets the goal, then cut the last stage back as far as it can go."""
    reading = first = goal.read(job.classifier)
    retain = before = job.retain_accuracy()
    if first.excess <= 0 and job.whole_class:
        raise CannotForget(
            f"the model is at {first.accuracy:.1%} on the forget data already, so the mask "
            "would be empty; check the labels, or fix a size with --fraction"
        )
    if first.excess <= 0:
        log.info("The records score like unseen ones already, so the mask is the smallest there is")
    stage = 0
    while reading.excess > 0 or not simulation.count:
        simulation.rank(job.forget_batches(), job.retain_batches())
        if not simulation.helpful:
            raise _hopeless("no mask on the editable layers forgets this data")
        count = min(simulation.count, simulation.helpful) or _first_stage(simulation, first)
        count, reading = _trimmed(simulation, job, goal, count)
        simulation.keep(count)
        stage += 1
        if reading.excess > 0 and stage % _STAGES_UNGUARDED:
            continue
        if before - (retain := job.retain_accuracy()) > max_drop:
            raise _hopeless(
                f"forgetting this would wreck the model: at {reading.accuracy:.1%} forget "
                f"accuracy, retain accuracy has fallen from {before:.1%} to {retain:.1%}, which "
                "is more than --max-drop allows"
            )
    return Found((first.accuracy, reading.accuracy), (before, retain), reading.target)


def _first_stage(simulation: Simulation, first: Reading) -> int:
    most = int(simulation.helpful * _FIRST_STAGE_SHARE) if first.excess > 0 else 1
    return max(min(simulation.count_for(first.fall * _FIRST_STAGE_FALL), most), 1)


def _trimmed(simulation: Simulation, job: Job, goal: Goal, count: int) -> tuple[int, Reading]:
    """The fewest of the `count` best weights that meet the goal, or all of them if none do."""

    def trial(size: int) -> Reading:
        simulation.apply(size)
        reading, total = goal.read(job.classifier), f"{simulation.count + size:,}"
        log.info(
            "Tried a mask of %s weights: forget accuracy %.1f%%", total, 100 * reading.accuracy
        )
        return reading

    low, best = 0, trial(count)
    while best.excess <= 0 and count - low > max(1, (simulation.count + count) * goal.precision):
        reading = trial(middle := (low + count) // 2)
        low, count, best = (middle, count, best) if reading.excess > 0 else (low, middle, reading)
    return count, best


def _hopeless(reason: str) -> CannotForget:
    return CannotForget(f"{reason}; nothing was written: enroll more editable layers, or retrain")
