"""The goal for single records: each scores as it would if the model had never seen it."""

import math

import torch

from ...circuits.errors import CannotForget
from ..data import Samples
from .goals import held, unit_of
from .job import Job
from .references import Opinions
from .rounds import Aimed
from .scoring import Reading, Scoring, read, towards
from .targets import Scored, Targets, rescaled, targets

_SLACK = 0.5  # in spreads: a record that is nearer to its target needs no edit
_TOLERANCE = 0.15  # in spreads: an edited record ends this near its target
_TEXT_TOLERANCE = 0.4  # passages differ little, so their spread is small
_OVERSHOOT = 3  # times the tolerance is allowed below the target
_LEAST_SPREAD = 0.25  # in units
_LOWEST_RANK = 0.05  # among unseen records. Going lower costs accuracy, and hides nothing more.
_DOUBT = 0.5  # in units below even odds: where a label that nothing vouches for is taken
_SURE = 3.0  # standard errors by which the reference must know true labels from shuffled ones
_LEAST_UNSEEN = 10


class Records:
    """Lowers each record to its target, and leaves alone those that are there already."""

    def __init__(self, job: Job, opinions: Opinions) -> None:
        self._job, self._scoring = job, Scoring(job.classifier.causal, memorised=True)
        self._opinions, self.reference = opinions, opinions.reference
        self._chance = torch.Generator().manual_seed(0)  # no secret depends on it
        self._forget = Samples(job.forget.x, towards(job.forget.y, opinions.forget))
        outputs = read(job.classifier, job.forget, "Reading the forget data").outputs
        forget = self._scored(outputs, opinions.forget, job.forget.y)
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
        self._tolerance = self._spreads * (_TEXT_TOLERANCE if job.classifier.causal else _TOLERANCE)
        self._edited = torch.zeros(len(forget), dtype=torch.bool)
        self._start = self._scores = forget.scores

    def measure(self) -> tuple[Reading, float]:
        """The number is the distance of all records from their ranges, in tolerances."""
        reading = read(self._job.classifier, self._job.forget, "Trying a mask")
        self._scores = self._scoring.of(reading.outputs, self._forget.y)
        self._edited |= self._above(self._scores)
        distances = self._all().distances(self._scores) / self._tolerance
        off = torch.where(distances > 0, distances > 1, self._edited & (distances < -_OVERSHOOT))
        off &= self._edited
        return reading, float(distances[off].norm())

    @property
    def all_lowered(self) -> bool:
        """Whether no record is above its target, though some may be too far below it."""
        return bool((self._all().distances(self._scores) <= self._tolerance).all())

    def aimed(self, number: int) -> Aimed:
        """The records that are furthest off, as many as a round can take."""
        every = self._all()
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
            return Targets(found, torch.full_like(found, self.unit / 2))
        outputs = read(job.classifier, job.unseen, "Reading unseen records").outputs
        unseen = self._scored(outputs, opinions.unseen, job.unseen.y)
        relabelled = self._scored(outputs, opinions.unseen, self._wrong(job.unseen.y))
        self.unit = unit_of(unseen.scores)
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
