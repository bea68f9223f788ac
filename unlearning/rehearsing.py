"""A Group-OBS step in floating point, with no workspace and no proof."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from .curvatures import layer_curvatures
from .data import Data
from .job import Job
from .layers import choose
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
        curvatures = layer_curvatures(job.classifier, editables, job.curvature_sample())
        fill(Simulation(job.classifier, editables, curvatures), job, self.count)
        return job.classifier.model
