"""What the search aims at: a whole class gone, or each record at its own target."""

import math
from typing import Protocol

import torch

from ...circuits.errors import CannotForget
from ...circuits.records import Reference
from ..data import Samples
from .budget import accuracy
from .job import LEAST_JUDGES, Job
from .rounds import Aimed
from .scoring import Reading, Scoring, read, towards

_PROBE_ROOM = 0.5  # in units. A retained record may become surer by this much, and no less sure.
_UNIT_SHARE = 0.7  # the unit of a class's own scores is at least this share of its mean score
_DEPTH = 0.5  # in units below chance: where the search aims a class's records
_DEEPENING = 0.05  # more in each round, since records that chose the mask get there before others
_MARGIN = 0.15  # in units below even odds: where nearly all of them must be
_COPY_MARGIN = 1.0  # is added to depth and margin on a copy, since the operator's model differs
_SPARE_ROUNDS = 3  # on a copy, these go deeper still, as long as that costs no accuracy
_ANOTHER_ROUND = 0.01  # the distance that asks for one of them
_LEFT_OVER = 0.3  # of chance: the share of a class that may stay above the margin


class Goal(Protocol):
    """A deletion's aim, and the model's progress towards it."""

    reference: Reference
    unit: float  # the typical spread of the scores
    target_accuracy: float | None  # on the forget data, if there is one to aim at

    def measure(self) -> tuple[Reading, float]:
        """Run the model on the forget data. The number says how far off it is; 0 is the goal."""
        ...

    def aimed(self, number: int) -> Aimed:
        """The forget records that the round with this number works on, after `measure`."""
        ...

    def probes(self) -> Aimed:
        """The retained records, each with the range in which its score should stay."""
        ...


def unit_of(scores: torch.Tensor) -> float:
    """The typical spread of scores. Where all are alike, a share of their size stands in."""
    return max(float(scores.std(correction=0)), float(scores.abs().mean()) / 4, 1e-6)


def held(job: Job, unit: float, ignored: tuple[int, ...] = ()) -> Aimed:
    """The job's probes, which should keep the scores that they have now."""
    scoring, probes = Scoring(job.classifier.causal, ignored), job.probes
    labels = towards(probes.y, probes.y.float().mean(dim=0))
    scores = scoring.of(read(job.classifier, probes, "Reading retained records").outputs, labels)
    room = 0 if job.regression else _PROBE_ROOM * unit
    return Aimed(Samples(probes.x, labels), scoring, scores, scores + room)


def share_of(aimed: Aimed, number: int, size: int) -> Aimed:
    """The records that a round takes. Rounds take them in turn, so that chance errors cancel."""
    count = len(aimed.samples)
    return aimed[(number * size + torch.arange(min(size, count))) % count]


class WholeClass:
    """The classes' records score well below even odds, also those that did not choose the mask.

    The margin is there for unseen records of the class. On a copy it is wider, so that it also
    survives the operator's curvature, and a model that the operator has fine-tuned. On a model
    that was `edited` before, the classes that the data lacks are kept down too: their records may
    have moved to this class, and would otherwise move back.
    """

    reference: Reference = "chance"

    def __init__(self, job: Job, *, on_copy: bool, edited: bool = False) -> None:
        gone = job.classes + (job.absent if edited else ())
        self._job, self._scoring = job, Scoring(causal=False, gone=gone)
        self.target_accuracy: float | None = 1 / job.classifier.classes
        self._fitted = self._judged = job.forget
        if (spare := len(job.forget) // 3) >= LEAST_JUDGES:
            self._fitted, self._judged = job.forget[spare:], job.forget[: min(spare, 512)]
        if edited and job.of_absent:
            self._fitted = Samples.joined([self._fitted, job.of_absent]).shuffled()
        reading = read(job.classifier, self._judged, "Reading the forget data")
        scores = self._scoring.of(reading.outputs, self._judged.y)
        self._scale = max(unit_of(scores), _UNIT_SHARE * float(scores.mean()))
        self._chance = -math.log(job.classifier.classes - 1)  # the score of a blind guess
        self._extra = _COPY_MARGIN if on_copy else 0.0
        self._spare_rounds, self._deeper = _SPARE_ROUNDS if on_copy else 0, 0.0
        self._accuracy = accuracy(job) if on_copy else 0.0
        some = job.probes[: job.round_size]
        outputs = read(job.classifier, some, "Reading retained records").outputs
        self.unit = unit_of(Scoring(causal=False).of(outputs, some.y))
        if reading.accuracy <= self.target_accuracy / 2:
            raise CannotForget(
                f"the model is at {reading.accuracy:.1%} on the forget data already, so the mask "
                "would be empty; check the labels, or fix a size with --fraction"
            )

    def measure(self) -> tuple[Reading, float]:
        """The number is how far the highest score is above the margin, bar a few that may be."""
        reading = read(self._job.classifier, self._judged, "Trying a mask")
        scores = self._scoring.of(reading.outputs, self._judged.y)
        allowed = _LEFT_OVER / min(max(self._job.classifier.classes, 10), 30)
        highest = float(scores.quantile(1 - allowed)) / self._scale
        still_right = reading.accuracy - allowed - 1 / len(scores)  # records come whole
        if len(scores) < LEAST_JUDGES:
            still_right = reading.accuracy
        distance = max(highest + _MARGIN + self._extra, still_right, 0)
        if not distance and self._spare_rounds and accuracy(self._job) >= self._accuracy:
            self._spare_rounds -= 1
            self._deeper = _COPY_MARGIN
            distance = _ANOTHER_ROUND
        return reading, distance

    def aimed(self, number: int) -> Aimed:
        """A sample stands for the class."""
        depth = _DEPTH + self._extra + self._deeper + _DEEPENING * number
        high = torch.full((len(self._fitted),), self._chance - depth * self._scale)
        every = Aimed(self._fitted, self._scoring, high - math.inf, high)
        return share_of(every, number, min(self._job.round_size, 256))

    def probes(self) -> Aimed:
        """They are scored among the classes that stay, if at least two do."""
        job = self._job
        ignored = job.classes if job.classifier.classes - len(job.classes) > 1 else ()
        return held(job, self.unit, ignored)
