"""The goal for single records: each scores as it would if the model had never seen it."""

import math
from dataclasses import dataclass

import torch

from ...circuits.errors import CannotForget
from ..data import Samples
from .goals import held, unit_of
from .job import Job
from .references import Opinions
from .rounds import Aimed
from .scoring import Reading, Scoring, read, towards
from .targets import Scored, Targets, rescaled, targets

_SLACK = 0.7  # in spreads: a record that is nearer to its target needs no edit
_TOLERANCE = 0.15  # in spreads: an edited record ends this near its target
_OVERSHOOT = 2  # tolerances more are allowed below the target
_STRICT_ROUNDS, _WIDENING = 3, 0.5  # after these rounds, each allows this many tolerances more,
_WIDEST = 6  # up to this many: about as far as two retrained models differ
_LEAST_SPREAD = 0.25  # in units
_LOWEST_RANK = 0.05  # among unseen records. Going lower costs accuracy, and hides nothing more.
_DOUBT = 0.5  # in units below even odds: where a label that nothing vouches for is taken
_SURE = 3.0  # standard errors by which the reference must know true labels from shuffled ones
_LEAST_UNSEEN = 10


@dataclass(frozen=True)
class _Level:
    """Unseen records, and the mean score that the targets go with."""

    samples: Samples
    level: float


class Records:
    """Lowers each record to its target, and leaves alone those that are there already."""

    def __init__(self, job: Job, opinions: Opinions) -> None:
        self._job, self._scoring = job, Scoring(job.classifier.causal, memorised=True)
        self._opinions, self.reference = opinions, opinions.reference
        self._chance = torch.Generator().manual_seed(0)  # no secret depends on it
        self._forget = Samples(job.forget.x, towards(job.forget.y, opinions.forget))
        outputs = read(job.classifier, job.forget, "Reading the forget data").outputs
        forget = self._scored(outputs, opinions.forget, job.forget.y)
        self._unseen: _Level | None = None
        found = self._targets(forget)
        self._spreads = found.spreads.clamp(_LEAST_SPREAD * self.unit, self.unit)
        self._values = torch.where(opinions.remote, self._doubted(found.values), found.values)
        self._slack = self._spreads * min(_SLACK, 2 / math.sqrt(len(forget)))
        if not self._above(forget.scores).any() and not self._can_tell():
            self._values = self._doubted(self._values)
            if not self._above(forget.scores).any():
                raise CannotForget(
                    "the records do not stand out, but the reference is too weak to show that "
                    "they need no edit; give --train, --base, or more retain and holdout data"
                )
        self.target_accuracy: float | None = None
        if not job.regression and not job.classifier.causal:
            self.target_accuracy = float((forget.scores.minimum(self._values) > 0).double().mean())
        self._tolerance = _TOLERANCE * self._spreads
        self._edited = torch.zeros(len(forget), dtype=torch.bool)
        self._rounds = 0
        self._start = self._scores = forget.scores

    def measure(self) -> tuple[Reading, float]:
        """The number is how far the records are outside their ranges, in tolerances.

        Among many records a few are always off, since each weight moves them all. So the tolerance
        for a single one widens from round to round. That for their mean does not.
        """
        reading = read(self._job.classifier, self._job.forget, "Trying a mask")
        self._scores = self._scoring.of(reading.outputs, self._forget.y)
        self._edited |= self._above(self._scores)
        if not (distance := self._distance()) and self._rounds:
            self._follow_unseen()
            distance = self._distance()
        return reading, distance

    def _distance(self) -> float:
        distances = self._all().distances(self._scores) / self._tolerance
        if not len(edited := distances[self._edited]):
            return 0.0
        widening = min(1 + _WIDENING * max(self._rounds - _STRICT_ROUNDS, 0), _WIDEST)
        outside = edited - edited.clamp(-_OVERSHOOT - widening, widening)
        mean = float(edited.mean())
        bias = max(mean - 1, -mean - _OVERSHOOT, 0) * math.sqrt(len(edited))
        return float(outside.norm()) + bias

    def _follow_unseen(self) -> None:
        """If the edit has lowered unseen records too, lower the targets by as much.

        It is done once, since each further edit would lower them again.
        """
        if self._unseen is None:
            return
        outputs = read(self._job.classifier, self._unseen.samples, "Reading unseen records").outputs
        level = float(self._scoring.of(outputs, self._unseen.samples.y).mean())
        self._values, self._unseen = self._values + min(level - self._unseen.level, 0), None

    def aimed(self, number: int) -> Aimed:
        """The records that are furthest off, as many as a round can take."""
        every, self._rounds = self._all(), number + 1
        order = (every.distances(self._scores) / self._spreads).abs().argsort(descending=True)
        return every[order[: 2 * self._job.round_size]]

    def probes(self) -> Aimed:
        """They are scored by their own labels."""
        return held(self._job, self.unit)

    def _all(self) -> Aimed:
        """A record that needs no edit may stay anywhere between its score and its target."""
        tolerance = self._tolerance
        aim = self._values
        if self.target_accuracy is not None:  # a record that should be wrong must end up wrong
            aim = torch.where(aim < 0, aim.minimum(-tolerance), aim)
        low = torch.where(self._edited, aim - tolerance / 2, self._start.minimum(aim) - tolerance)
        high = torch.where(self._edited, aim, self._start.maximum(aim))
        return Aimed(self._forget, self._scoring, low, high)

    def _above(self, scores: torch.Tensor) -> torch.Tensor:
        """Which records score more than sampling error above their targets."""
        above = scores > self._values + self._slack
        if self._job.regression or self._job.classifier.causal:
            return above
        return above | ((scores > 0) & (self._values < 0))

    def _doubted(self, values: torch.Tensor) -> torch.Tensor:
        """Targets at which the model no longer gives the records' labels."""
        if self._job.regression:
            return values.minimum(self._scoring.of(self._opinions.forget, self._forget.y))
        if self._job.classifier.causal:
            return values
        chance = -math.log(self._job.classifier.classes - 1)
        return values.clamp(max=chance - _DOUBT * self.unit)

    def _scored(
        self, outputs: torch.Tensor, opinions: torch.Tensor, labels: torch.Tensor
    ) -> Scored:
        labels = towards(labels, opinions)
        return Scored(self._scoring.of(outputs, labels), self._scoring.of(opinions, labels))

    def _targets(self, forget: Scored) -> Targets:
        """Also sets the unit."""
        job, opinions, retained = self._job, self._opinions, None
        if opinions.probes is not None:
            outputs = read(job.classifier, job.probes, "Reading retained records").outputs
            retained = self._scored(outputs, opinions.probes, job.probes.y)
        if job.unseen is None or opinions.unseen is None or len(job.unseen) < _LEAST_UNSEEN:
            if self.reference == "holdout":
                raise CannotForget(
                    f"give at least {_LEAST_UNSEEN} passages as --holdout, or --base"
                )
            scalable = not job.regression and not job.classifier.causal
            found = rescaled(forget, retained if scalable else None)
            self.unit = unit_of(forget.opinions if retained is None else retained.scores)
            if self.reference == "learner" and scalable:
                found = found.clamp(min=self._doubted(torch.zeros(1)))
            return Targets(found, torch.full_like(found, self.unit / 2))
        outputs = read(job.classifier, job.unseen, "Reading unseen records").outputs
        unseen = self._scored(outputs, opinions.unseen, job.unseen.y)
        relabelled = self._scored(outputs, opinions.unseen, self._wrong(job.unseen.y))
        self.unit = unit_of(unseen.scores)
        if not job.regression:
            self._unseen = _Level(job.unseen, float(unseen.scores.mean()))
        found = targets(forget, retained, unseen, relabelled)
        if self.reference != "learner" or job.regression:
            return found
        lowest = min(float(unseen.scores.quantile(_LOWEST_RANK)), -_DOUBT * self.unit)
        return Targets(found.values.clamp(min=lowest), found.spreads)

    def _wrong(self, labels: torch.Tensor) -> torch.Tensor:
        """For each record, a label that is not its own."""
        if self._job.regression:
            return labels.roll(1, dims=0)
        if self._job.classifier.causal:
            return labels
        classes = self._job.classifier.classes
        return (labels + torch.randint(1, classes, labels.shape, generator=self._chance)) % classes

    def _can_tell(self) -> bool:
        """Whether the reference knows the task, so that it would notice a memorised label."""
        job, opinions = self._job, self._opinions
        if job.classifier.causal:
            return self.reference != "holdout"
        pairs = [(opinions.probes, job.probes), (opinions.unseen, job.unseen)]
        known = [(outputs, own.y) for outputs, own in pairs if outputs is not None and own]
        if not known:
            return self.reference == "retrained"
        outputs, labels = map(torch.cat, zip(*known, strict=True))
        true, shuffled = (
            self._scoring.of(outputs, towards(own, outputs)) for own in (labels, labels.roll(1, 0))
        )
        gains = true - shuffled
        error = float(gains.std(correction=0)) / math.sqrt(len(gains))
        return len(gains) >= _LEAST_UNSEEN and float(gains.mean()) > _SURE * error
