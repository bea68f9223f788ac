"""The model that a search starts from: the release itself, or a forecast of it on a copy."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import nn

from ...circuits.errors import InputError
from ...circuits.evidence import ENROLLMENT, EvidenceFolder
from ...circuits.mask import Mask
from ...circuits.records import FISHER_BLOCKS
from ...prover.blocks import Blocks
from ...prover.solve import Groups
from ...prover.workspace import Workspace
from ...verifier.history import History
from ..curvatures import as_enrolled
from ..data import Data
from ..matching import check_scales, matching_layers
from ..released import agrees
from ..saving import load_release, released_module
from .budget import accuracy
from .job import Job
from .plausibility import check_copy
from .simulation import Simulation

Datasets = tuple[Data, Data, Data | None]  # forget, retain and holdout


@dataclass(frozen=True)
class Start:
    """A chain, and its model after the last step.

    `enrolled_accuracy` is the judges' accuracy before the chain's masks were applied. It is known
    on a copy, and needed only where earlier requests state no cost.
    """

    history: History
    job: Job
    simulation: Simulation
    on_copy: bool = False
    enrolled_accuracy: float | None = None

    def apply(self, mask: Mask) -> None:
        """Edit the model as the operator would for this mask."""
        self.simulation.apply([mask.view(index) for index in range(len(mask.tensors))])


def is_workspace(path: Path) -> bool:
    """Whether the folder is a workspace, and not just its evidence."""
    return not (path / ENROLLMENT).exists() and any(
        folder.is_dir() for folder in (Workspace(path).evidence, Workspace(path).private)
    )


def history_at(path: Path, *, with_model: bool) -> History:
    """The chain in a workspace or, for a caller with a copy of the model, in an evidence folder."""
    if not is_workspace(path):
        history = History.read(EvidenceFolder(path))
        if not with_model:
            raise InputError("give your copy of the model with --model, or the whole workspace")
        return history
    with (space := Workspace(path)).held():
        return space.history()


def from_release(
    space: Workspace, model: nn.Module | None, data: Datasets, *, searching: bool
) -> Start:
    """The release's weights and the enrolled curvature. `model` gives only the architecture."""
    with space.held():
        history = space.history()
        job = Job(
            released_module(space.release) if model is None else model, *data, searching=searching
        )
        load_release(job.classifier.model, space.release)
        if not agrees(job.classifier, space.release, job.forget.x):
            raise InputError(
                "with the release's weights, the model computes other scores than the release; "
                "give the enrolled architecture with --model"
            )
    tensors = history.enrollment.header.tensors
    curvatures = [
        (Blocks if tensor.curvature == FISHER_BLOCKS else Groups)(space.factor(index))
        for index, tensor in enumerate(tensors)
    ]
    simulation = Simulation(matching_layers(job.classifier, tensors), curvatures)
    for index, layer in enumerate(simulation.layers):
        layer.zeroed |= history.mask.view(index)
    job.trim_padding()
    return Start(history, job, simulation)


def from_copy(
    history: History, model: nn.Module, data: Datasets, damping: float, *, searching: bool
) -> Start:
    """The caller's copy of the enrolled model, with curvatures that are measured on its data."""
    job, tensors = Job(model, *data, searching=searching), history.enrollment.header.tensors
    editables = matching_layers(job.classifier, tensors)
    check_scales(editables, tensors)
    measure = partial(as_enrolled, job.classifier, editables, tensors, damping=damping)
    records = job.calibration()
    if searching and len(records) > 1:
        simulation = Simulation(editables, measure(records[::2]), measure(records[1::2]))
    else:
        simulation = Simulation(editables, measure(records))
    job.trim_padding()
    if searching:
        check_copy(job)
    uncounted = None in history.reports.values()
    start = Start(history, job, simulation, True, accuracy(job) if uncounted else None)
    start.apply(history.mask)
    return start
