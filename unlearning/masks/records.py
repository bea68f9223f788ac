"""The goal for single records: each scores as it would if the model had never seen it."""

import math

import torch

from ...circuits.records import Reference
from .goals import held
from .job import Job
from .references import Opinions
from .rounds import Aimed
from .scoring import Reading, read
from .targets import Targets

_TOLERANCE = 0.15  # in spreads: an edited record ends this near its target
_OVERSHOOT = 2  # tolerances more are allowed below the target
_STRICT_ROUNDS, _WIDENING = 3, 0.5  # after these rounds, each allows this many tolerances more,
_WIDEST = 6  # up to this many: about as far as two retrained models differ


class Records:
    """Lowers each record to its target, and leaves alone those that are there already."""

    def __init__(self, job: Job, opinions: Opinions) -> None:
        self._job, self._targets = job, (targets := Targets(job, opinions))
        self.reference: Reference = opinions.reference
        self.unit = targets.unit
        self.target_accuracy: float | None = None
        if targets.of_classes:
            right = targets.scores.minimum(targets.values) > 0
            self.target_accuracy = float(right.double().mean())
        self._tolerance = _TOLERANCE * targets.spreads
        self._edited = torch.zeros(len(job.forget), dtype=torch.bool)
        self._scores, self._rounds = targets.scores, 0

    def measure(self) -> tuple[Reading, float]:
        """The number is how far the records are outside their ranges, in tolerances."""
        targets = self._targets
        reading = read(self._job.classifier, self._job.forget, "Trying a mask")
        self._scores = targets.scoring.of(reading.outputs, targets.samples.y)
        self._edited |= targets.above(self._scores)
        if self._rounds and not self._distance():
            targets.follow_unseen()
        return reading, self._distance()

    def aimed(self, number: int) -> Aimed:
        """The records that are furthest off, as many as a round can take."""
        every, self._rounds = self._ranges(), number + 1
        order = (every.distances(self._scores) / self._tolerance).abs().argsort(descending=True)
        return every[order[: 2 * self._job.round_size]]

    def probes(self) -> Aimed:
        """They are scored by their own labels."""
        return held(self._job, self.unit)

    def _distance(self) -> float:
        """How far the edited records are off, each for itself and on average.

        Among many records a few are always off, since each weight moves them all. So the tolerance
        for a single one widens from round to round. That for their mean does not.
        """
        distances = self._ranges().distances(self._scores) / self._tolerance
        if not len(edited := distances[self._edited]):
            return 0.0
        widening = min(1 + _WIDENING * max(self._rounds - _STRICT_ROUNDS, 0), _WIDEST)
        outside = edited - edited.clamp(-_OVERSHOOT - widening, widening)
        mean = float(edited.mean())
        bias = max(mean - 1, -mean - _OVERSHOOT, 0) * math.sqrt(len(edited))
        return float(outside.norm()) + bias

    def _ranges(self) -> Aimed:
        """A record that needs no edit may stay anywhere between its first score and its target."""
        targets, tolerance = self._targets, self._tolerance
        aim = targets.values
        if targets.of_classes:  # a record that should be wrong must end up wrong
            aim = torch.where(aim < 0, aim.minimum(-tolerance), aim)
        lowest, highest = targets.scores.minimum(aim), targets.scores.maximum(aim)
        low = torch.where(self._edited, aim - tolerance / 2, lowest - tolerance)
        return Aimed(targets.samples, targets.scoring, low, torch.where(self._edited, aim, highest))
