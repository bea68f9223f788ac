"""Grows a mask round by round until its goal is reached, within the budget."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import nn

from ...circuits.errors import CannotForget
from ...circuits.progress import log
from ..layers import Editable
from ..recipes import Train
from .budget import RETRAIN, Budget
from .fixed_size import ZK_APEX, papers_choice
from .goals import Goal, WholeClass, share_of
from .gradients import Tracer
from .job import Job
from .records import Records
from .references import opinions
from .rounds import Round
from .scoring import Reading
from .simulation import Simulation

_MOST_ROUNDS = 100
_PATIENCE = 8  # rounds in a row that may come no nearer to the goal
_UNCHECKED_ROUNDS = 8  # the budget is checked this often, so that a hopeless search ends early
_PROBES_ONE_BY_ONE = 128  # the most in a round, where each takes a backward pass of its own


def goals_of(
    job: Job,
    editables: Sequence[Editable],
    train: Train | None = None,
    base: nn.Module | None = None,
    *,
    on_copy: bool = False,
    edited: bool = False,
) -> Callable[[], Goal]:
    """Ask the reference, and return a function that sets the goal for the model as it then is."""
    if job.whole_class:
        return partial(WholeClass, job, on_copy=on_copy, edited=edited)
    return partial(Records, job, opinions(job, editables, train, base))


def search(
    simulation: Simulation, job: Job, goal: Goal, budget: Budget | None, score: str
) -> Reading:
    """Edit the simulation's model until the goal is reached, and return how it reads then.

    Each round takes the records' gradients afresh, because effects hold only to first order.
    Raises `CannotForget` if the search stalls or the budget runs out.
    """
    reading, distance = goal.measure()
    if not distance:
        return reading
    probes, first = goal.probes(), goal.aimed(0)
    tracer = Tracer(job.classifier, simulation.editables, first.samples, first.score)
    size = job.round_size if tracer.batched else min(job.round_size, _PROBES_ONE_BY_ONE)
    free, worth, nearest, stalled = simulation.free, 0.0, distance, 0
    for number in range(_MOST_ROUNDS):
        forget = goal.aimed(number)
        allowed = papers_choice(simulation, job) if score == ZK_APEX else None
        one = Round(simulation, tracer, forget, share_of(probes, number, size), goal.unit)
        places, worth = one.choose(worth, job.tokens, allowed)
        simulation.zero(places)
        reading, distance = goal.measure()
        masked = f"{free - simulation.free:,}"
        log.info("A mask of %s weights is %.2f from its goal", masked, distance)
        if not distance:
            return reading
        stalled = 0 if distance < nearest else stalled + 1
        nearest = min(nearest, distance)
        if stalled >= _PATIENCE or not simulation.free:
            break
        if budget is not None and (number + 1) % _UNCHECKED_ROUNDS == 0:
            budget.check()
    raise CannotForget(f"retrain: no mask on the editable layers forgets this data. {RETRAIN}")
