"""Masks of a given size, which have no target: by our ranking, or by ZK-APEX's."""

import math

import numpy as np
import torch

from ..data import Samples
from ..fisher import record_gradients
from .goals import held, share_of, unit_of
from .gradients import Tracer
from .job import Job
from .rounds import Aimed, Round
from .scoring import Scoring, read, towards
from .simulation import Simulation

COMPENSATED, ZK_APEX = SCORES = "compensated", "zk-apex"

_STAGES = 4  # the mask doubles this often, and the weights are ranked afresh each time
_DEPTH = 100  # in units: so far down that every stage presses on all records alike
_PAPERS_SHARE = 0.04


def fill(simulation: Simulation, job: Job, count: int, score: str) -> None:
    """Zero the `count` free weights that do most to forget."""
    count, start = min(count, simulation.free), simulation.free
    if score == ZK_APEX:  # that paper ranks once
        simulation.zero(
            simulation.places(_best(simulation, _papers_scores(simulation, job), count))
        )
        return
    scoring = Scoring(job.classifier.causal, memorised=True)
    forget = Samples(job.forget.x, towards(job.forget.y, job.probes.y.float().mean(dim=0)))
    tracer = Tracer(job.classifier, simulation.editables, forget, scoring)
    some = forget[: job.round_size]
    outputs = read(job.classifier, job.forget[: job.round_size], "Reading the forget data").outputs
    scores = scoring.of(outputs, some.y)
    unit = unit_of(scores)
    bottom = torch.full((len(forget),), float(scores.min()) - _DEPTH * unit)
    every = Aimed(forget, scoring, bottom - math.inf, bottom)
    probes = held(job, unit)
    for number, size in enumerate(sorted({count >> k for k in range(_STAGES)} - {0})):
        pressed, kept = (share_of(aimed, number, job.round_size) for aimed in (every, probes))
        gains, harms = Round(simulation, tracer, pressed, kept, unit).gains_and_harms(0)
        ranking = gains / np.sqrt(harms + (harms.mean() or 1))
        added = size - (start - simulation.free)
        simulation.zero(simulation.places(_best(simulation, ranking, added)))


def papers_choice(simulation: Simulation, job: Job) -> np.ndarray:
    """The weights that ZK-APEX would mask now, as indexes through all tensors."""
    count = min(math.ceil(_PAPERS_SHARE * simulation.size), simulation.free)
    return _best(simulation, _papers_scores(simulation, job), count)


def _papers_scores(simulation: Simulation, job: Job) -> np.ndarray:
    """The rise of the forget loss if a weight alone were zeroed: -g w + F w^2 / 2."""
    editables = simulation.editables
    weights = [editable.weight.detach() for editable in editables]
    sums = [torch.zeros_like(weight) for weight in weights]
    batches = job.classifier.batches(job.forget, "Scoring on forget data")
    for gradients in record_gradients(job.classifier, editables, batches):
        for total, gradient, weight in zip(sums, gradients, weights, strict=True):
            change = gradient * weight
            total += change * (change / 2 - 1)
    return np.concatenate([e.view(s).ravel() for e, s in zip(editables, sums, strict=True)])


def _best(simulation: Simulation, ranking: np.ndarray, count: int) -> np.ndarray:
    ranking[np.concatenate([layer.zeroed.ravel() for layer in simulation.layers])] = -np.inf
    return np.argpartition(ranking, -count)[-count:]
