"""A Group-OBS step in floating point, with no workspace and no proof."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from torch import nn

from ..circuits.errors import CannotForget
from .curvatures import layer_curvatures
from .data import Data, Samples
from .layers import choose
from .masks.fixed_size import COMPENSATED, fill
from .masks.job import Job
from .masks.search import goals_of, search
from .masks.simulation import Simulation
from .signing import record_digests


@dataclass(frozen=True, repr=False)
class GroupObs:
    """The edit that `request` and `unlearn` make on the weights that `editable` names.

    With `count` the mask has that many weights, as for `--fraction`. Otherwise it is searched, with
    no budget, and the targets come from those records of `holdout` that are not being forgotten.
    """

    editable: Sequence[str]
    count: int | None = None
    holdout: Samples | None = None

    def __repr__(self) -> str:
        digests = [] if self.holdout is None else record_digests(self.holdout.x)
        data = hashlib.sha256(b"".join(digests)).hexdigest()
        return f"GroupObs({list(self.editable)}, {self.count}, {data})"

    def __call__(self, model: nn.Module, forget: Data, retain: Data) -> nn.Module:
        """An edited copy of the model. Where the search gives up, it is as far as that got."""
        holdout = None if self.holdout is None else self.holdout.pair
        job = Job(model, forget, retain, holdout, searching=self.count is None)
        editables = choose(job.classifier, self.editable)
        curvatures = layer_curvatures(job.classifier, editables, job.calibration())
        simulation = Simulation(editables, curvatures)
        if self.count is not None:
            fill(simulation, job, self.count, COMPENSATED)
            return job.classifier.model
        with suppress(CannotForget):
            search(simulation, job, goals_of(job, editables)(), None, COMPENSATED)
        return job.classifier.model
