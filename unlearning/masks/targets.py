"""Each forget record's target, and whether the reference could tell that it needs no edit."""

import math

import torch

from ...circuits.errors import InputError
from ..data import Samples
from .estimates import Estimates, Scored, from_unseen, without_unseen
from .goals import unit_of
from .job import LEAST_JUDGES, Job
from .references import Opinions
from .scoring import Scoring, read, towards

_SLACK = 0.7  # in spreads: a record that is nearer to its target needs no edit
_LEAST_SPREAD = 0.25  # in units
_LOWEST_RANK = 0.05  # among unseen records. Going lower costs accuracy, and hides nothing more.
_DOUBT = 0.5  # in units below chance: where a label that nothing vouches for is taken
_TEMPERATURE = 0.3  # in units; with it, edited records are as sure of their answers as unseen ones
_TYPICAL_RANK = 0.75  # among retained records
_VOUCHED = 0.9  # the chance that an unseen record like this one comes out right
_SURE = 3.0  # standard errors by which the reference must know true labels from shuffled ones
_LEAST_UNSEEN = 10


class Targets:
    """The targets of a job's forget records, for the model as it now is.

    `scores` are the records' scores now, and `values` their targets. A record's spread is how far
    the scores of unseen records like it differ, and `unit` is that for all unseen records.
    """

    def __init__(self, job: Job, opinions: Opinions) -> None:
        self._job, self._opinions = job, opinions
        self.of_classes = not job.regression and not job.classifier.causal
        self.scoring = Scoring(job.classifier.causal, memorised=True)
        self.samples = Samples(job.forget.x, towards(job.forget.y, opinions.forget))
        outputs = read(job.classifier, job.forget, "Reading the forget data").outputs
        forget = self._scored(outputs, opinions.forget, job.forget.y)
        self.scores, self.unit = forget.scores, 1.0
        self._unseen_level: float | None = None
        self._typical = math.inf
        found = self._estimates(forget)
        if self.of_classes:
            self.scoring = Scoring(causal=False, temperature=max(_TEMPERATURE * self.unit, 1))
        self.spreads = found.spreads.clamp(_LEAST_SPREAD * self.unit, self.unit)
        # A label that had to be memorised is learnt just well enough. One that the model is surer
        # of than of most retained ones follows from those, and comes down only to their level.
        follows = self.scores > self._typical
        remote = torch.where(follows, self._typical, self._doubted(found.ranked))
        self.values = torch.where(opinions.remote, remote, found.ranked)
        if not self.above(self.scores).any():
            self._give_no_benefit_of_doubt(found)

    def above(self, scores: torch.Tensor) -> torch.Tensor:
        """Which records score more than sampling error above their targets."""
        above = scores > self.values + self.spreads * min(_SLACK, 2 / math.sqrt(len(scores)))
        return above | ((scores > 0) & (self.values < 0)) if self.of_classes else above

    def follow_unseen(self) -> None:
        """If an edit has lowered unseen records too, lower the targets by as much.

        It is done once, since each further edit would lower them again.
        """
        job = self._job
        if self._unseen_level is not None and job.unseen is not None:
            outputs = read(job.classifier, job.unseen, "Reading unseen records").outputs
            level = float(self.scoring.of(outputs, job.unseen.y).mean())
            self.values = self.values + min(level - self._unseen_level, 0)
            self._unseen_level = None

    def _give_no_benefit_of_doubt(self, found: Estimates) -> None:
        """Lower the targets where "no edit needed" would rest on a reference that cannot tell."""
        if not self._knows_the_task():
            self.values = self._doubted(self.values)
            if not self.above(self.scores).any():
                raise InputError(
                    "the records do not stand out, but the reference is too weak to show that "
                    "they need no edit; give --train, --base, or more retain and holdout data"
                )
        elif self.of_classes:
            undecided = found.right < _VOUCHED
            self.values = torch.where(undecided, self.values.minimum(found.means), self.values)

    def _doubted(self, values: torch.Tensor) -> torch.Tensor:
        """Targets at which the model no longer gives the records' labels."""
        if self._job.regression:
            return values.minimum(self.scoring.of(self._opinions.forget, self.samples.y))
        if self._job.classifier.causal:
            return values
        chance = -math.log(self._job.classifier.classes - 1)
        return values.clamp(max=chance - _DOUBT * self.unit)

    def _scored(
        self, outputs: torch.Tensor, opinions: torch.Tensor, labels: torch.Tensor
    ) -> Scored:
        labels = towards(labels, opinions)
        return Scored(self.scoring.of(outputs, labels), self.scoring.of(opinions, labels))

    def _estimates(self, forget: Scored) -> Estimates:
        """What the records would score unseen. It also sets the unit and the usual levels."""
        job, opinions, retained = self._job, self._opinions, None
        if opinions.probes is not None:
            outputs = read(job.classifier, job.probes, "Reading retained records").outputs
            retained = self._scored(outputs, opinions.probes, job.probes.y)
            if self.of_classes and len(retained) >= LEAST_JUDGES:
                self._typical = float(retained.scores.quantile(_TYPICAL_RANK))
        by_learner = opinions.reference == "learner" and self.of_classes
        if job.unseen is None or opinions.unseen is None or len(job.unseen) < _LEAST_UNSEEN:
            if opinions.reference == "holdout":
                raise InputError(f"give at least {_LEAST_UNSEEN} passages as --holdout, or --base")
            self.unit = unit_of(forget.opinions if retained is None else retained.scores)
            return without_unseen(
                forget, retained if self.of_classes else None, self.unit, _VOUCHED
            )

        outputs = read(job.classifier, job.unseen, "Reading unseen records").outputs
        unseen = self._scored(outputs, opinions.unseen, job.unseen.y)
        relabelled = self._scored(outputs, opinions.unseen, self._wrong(job.unseen.y))
        self.unit = unit_of(unseen.scores)
        self._unseen_level = None if job.regression else float(unseen.scores.mean())
        found = from_unseen(forget, retained, unseen, relabelled)
        if by_learner:
            lowest = min(float(unseen.scores.quantile(_LOWEST_RANK)), -_DOUBT * self.unit)
            found.ranked.clamp_(min=lowest)
        return found

    def _wrong(self, labels: torch.Tensor) -> torch.Tensor:
        """For each record, a label that is not its own. A passage has none."""
        if not self.of_classes:
            return labels.roll(1, dims=0)
        chance = torch.Generator().manual_seed(0)  # no secret depends on it
        classes = self._job.classifier.classes
        return (labels + torch.randint(1, classes, labels.shape, generator=chance)) % classes

    def _knows_the_task(self) -> bool:
        """Whether the reference tells true labels from shuffled ones."""
        job, opinions = self._job, self._opinions
        if job.classifier.causal:
            return opinions.reference != "holdout"
        pairs = [(opinions.probes, job.probes), (opinions.unseen, job.unseen)]
        known = [(outputs, own.y) for outputs, own in pairs if outputs is not None and own]
        if not known:
            return opinions.reference == "retrained"
        outputs, labels = map(torch.cat, zip(*known, strict=True))
        true, shuffled = (
            self.scoring.of(outputs, towards(own, outputs)) for own in (labels, labels.roll(1, 0))
        )
        gains = true - shuffled
        error = float(gains.std(correction=0)) / math.sqrt(len(gains))
        return len(gains) >= _LEAST_UNSEEN and float(gains.mean()) > _SURE * error
