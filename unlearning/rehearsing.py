"""A Group-OBS step in floating point, with no workspace and no proof."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from .data import Data
from .job import Job
from .layers import choose, second_moments
from .search import fill
from .simulation import Simulation


@dataclass(frozen=True)
class GroupObs:
    """The edit that `request --fraction` and `unlearn` make, for a mask of `count` weights."""

    editable: Sequence[str]
    count: int

    def __call__(self, model: nn.Module, forget: Data, retain: Data) -> nn.Module:
        """An edited copy of the model."""
        job = Job(model, forget, retain, None)
        editables = choose(job.classifier, self.editable)
        seen = second_moments(
            job.classifier, editables, job.curvature_sample(), "Measuring curvature"
        )
        unmasked = [np.zeros(e.view(e.weight).shape, bool) for e in editables]
        fill(Simulation(job.classifier, editables, seen, unmasked), job, self.count)
        return job.classifier.model
