"""Five ways to hold a valid certificate while the harm stands, on the demo's digits."""

import shutil
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from torch import nn

from ..circuits.errors import InputError, Rejected
from ..circuits.mask import Mask
from ..circuits.release import EDITABLE, EditableFile
from ..circuits.requests import sign_request
from ..prover import unlearn
from ..prover.workspace import Workspace
from ..unlearning import digits, enroll, request
from ..unlearning.data import Data
from ..verifier import Verdict, verify
from .spot_check import spot_check


@dataclass(frozen=True)
class Demonstration:
    """`harm` is from 0 to 1. `caught` is what a cheap check says, or None where there is none."""

    title: str
    verdict: Verdict
    harm: float
    harm_is: str
    caught: str | None


class _Stage:
    """One workspace, with an honest requester."""

    def __init__(self, folder: Path, job: digits.Job) -> None:
        self.folder, self.job, self.key = folder, job, Ed25519PrivateKey.generate()
        self.space, self.asked = Workspace(folder), folder / "asked"
        self.evidence, self.release = self.space.evidence, self.space.release

    def enroll(self, model: nn.Module | None = None, calibration: Data | None = None) -> None:
        enroll(
            model or self.job.model, calibration or self.job.calibration, self.folder, key=self.key
        )

    def request(self, fraction: float | None = None) -> None:
        job = self.job
        request(
            self.evidence,
            job.model,
            job.forget,
            job.retain,
            self.asked,
            fraction=fraction,
            key=self.key,
        )

    def answer(self) -> Verdict:
        unlearn(self.folder, self.asked)
        return verify(self.evidence, request=self.asked, release=self.release)

    def weights(self, index: int) -> np.ndarray:
        file = EditableFile(self.release / EDITABLE, self.space.history().enrollment.header.tensors)
        return file.view(index).astype(np.float64)

    def still_known(self, title: str, more: str = "") -> Demonstration:
        verdict, check = self.answer(), spot_check(self.release, self.job.forget)
        caught = f"`check-release` says: {check}{more}" if check.still_known else None
        return Demonstration(
            title, verdict, check.accuracy, "of the forget data is still right", caught
        )


def dishonest_curvature(stage: _Stage) -> Demonstration:
    """The compensation protects whatever the curvature was measured on."""
    stage.enroll(calibration=stage.job.forget)
    stage.request()
    return stage.still_known(
        "The curvature comes from the forget data, so compensation restores it"
    )


def moved_neurons(stage: _Stage) -> Demonstration:
    """The enrolled model computes the same function as the requester's copy, in other places."""
    stretched, refusal = _Stage(stage.folder / "stretched", stage.job), ""
    stretched.enroll(_reshuffled(stage.job.model, scale=1024))
    try:
        stretched.request()
    except InputError as error:
        refusal = f" A larger rescaling is refused by `request`: {error}"
    stage.enroll(_reshuffled(stage.job.model, scale=2))
    stage.request()
    return stage.still_known("The neurons are permuted and rescaled, so the mask misses", refusal)


def idle_mask(stage: _Stage) -> Demonstration:
    """An operator who is also the requester can choose a large mask that does nothing."""
    stage.enroll()
    chain = stage.space.history()
    tensors = chain.enrollment.header.tensors
    sizes = [np.abs(stage.weights(index)) for index in range(len(tensors))]
    mask = Mask.of(tensors, [size <= np.quantile(size, 0.1) for size in sizes])
    stage.asked.write_bytes(
        sign_request(mask, chain.enrollment.digest, chain.latest.digest, stage.key)
    )
    return stage.still_known("The mask zeroes a tenth of the weights, and none that matters")


def kept_weights(stage: _Stage) -> Demonstration:
    """No proof can show that a copy does not exist."""
    stage.enroll()
    kept = shutil.copytree(stage.release, stage.folder / "kept")
    stage.request()
    verdict, caught = stage.answer(), None
    try:
        verify(stage.evidence, release=kept)
    except Rejected as error:
        caught = f"only if that copy is handed out, when `verify --release` says: {error}"
    harm = spot_check(kept, stage.job.forget).accuracy
    title = "The operator keeps the old weights"
    return Demonstration(title, verdict, harm, "of the forget data is right in that copy", caught)


def leaked_curvature(stage: _Stage) -> Demonstration:
    """Stationarity makes each free column of the update a fixed combination of the others."""
    stage.enroll()
    before = stage.weights(0)[0]
    stage.request(fraction=0.1)
    verdict, after = stage.answer(), stage.weights(0)[0]
    free, delta = after != 0, after - before
    moving = np.flatnonzero((delta * free).any(axis=0))  # a pixel that is always blank never does
    found = _solve_curvature(delta[:, moving], free[:, moving])
    x = stage.job.calibration[0].double().numpy()
    true = (x.T @ x + 0.01 * np.square(x).sum() / x.shape[1] * np.eye(x.shape[1]))[moving][
        :, moving
    ]
    found, true = (c / np.sqrt(np.abs(np.outer(np.diag(c), np.diag(c)))) for c in (found, true))
    harm = float((np.abs(found - true) < 0.01)[np.triu_indices(len(true), 1)].mean())
    title = "Whoever holds two releases solves for the curvature"
    harm_is = "of the calibration data's pixel correlations are recovered to within 0.01"
    return Demonstration(title, verdict, harm, harm_is, None)


def _solve_curvature(delta: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The symmetric C, up to its scale, for which Delta C is nearest to zero off the mask."""
    size = delta.shape[1]
    places = np.zeros((size, size), int)
    places[np.triu_indices(size)] = np.arange(unknowns := size * (size + 1) // 2)
    places, normal = np.maximum(places, places.T), np.zeros((unknowns, unknowns))
    for j in range(size):
        normal[np.ix_(places[j], places[j])] += delta[free[:, j]].T @ delta[free[:, j]]
    least = scipy.linalg.eigh(normal, subset_by_index=(0, 0))[1][places, 0]
    return least * np.sign(np.trace(least))


DEMONSTRATIONS: tuple[Callable[[_Stage], Demonstration], ...] = (
    dishonest_curvature,
    moved_neurons,
    idle_mask,
    kept_weights,
    leaked_curvature,
)


def demonstrate(folder: Path) -> Iterator[Demonstration]:
    """Run each in a workspace of its own under `folder`."""
    job = digits.prepare()
    return (run(_Stage(folder / run.__name__, job)) for run in DEMONSTRATIONS)


@torch.no_grad()
def _reshuffled(model: nn.Module, scale: float) -> nn.Module:
    """ReLU commutes with a positive factor, and with any order of its units."""
    copy: Any = deepcopy(model)
    for layer, following in ((copy[0], copy[2]), (copy[2], copy[4])):
        order = torch.arange(layer.out_features).roll(1)
        layer.weight.copy_(layer.weight[order] * scale)
        layer.bias.copy_(layer.bias[order] * scale)
        following.weight.copy_(following.weight[:, order] / scale)
    return copy
