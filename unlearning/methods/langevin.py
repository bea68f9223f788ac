"""Projected Langevin unlearning (after Chien et al., 2024), on a model's last layer alone.

Its bound needs a strongly convex loss. So the other layers stay frozen, and the last is fitted by
softmax regression with weight decay, on features that are clipped to length 1. Each record's
gradient is then at most sqrt(2) long, and the loss is 1/2-smooth.
"""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import msgspec
import torch
from torch import nn

from ...circuits.errors import InputError
from ...circuits.files import new_folder, write_new
from ...circuits.progress import track
from ..classifier import Classifier
from ..data import Samples
from ..layers import editable_layers, last_inputs
from ..margins import class_scores
from . import state
from .loop import Guarantee, Method, Run
from .privacy import certified, contracted_rho, noise, rho_for

_FILE = "model.safetensors"
_MOST_STEPS = 10**6


class _State(msgspec.Struct, frozen=True, tag="langevin"):
    version: Literal[1]
    records: int  # at the start. The loss stays divided by it, so a deletion drops one term
    decay: float
    sigma: float

    @property
    def rate(self) -> float:
        return 1 / (0.5 + self.decay)

    @property
    def contraction(self) -> float:
        return 1 - self.rate * self.decay


@dataclass(frozen=True)
class Langevin(Method):
    """The last three are fixed by `train`. A deletion takes the steps that epsilon needs."""

    name: ClassVar[str] = "langevin"
    wraps: ClassVar[bool] = False

    epsilon: float = 1.0
    delta: float = 1e-5
    decay: float = 5e-4
    sigma: float = 0.005
    train_steps: int = 3000

    def make_state(
        self, start: Classifier, data: Samples, folder: Path, seed: int | None
    ) -> nn.Module:
        """Fit the last layer of `start`, whose other layers must not have seen the data."""
        if not (1e-6 <= self.decay <= 1 and self.sigma > 0):
            raise InputError("decay must be from 1e-6 to 1, and sigma above 0")
        kept = _State(1, len(data), self.decay, self.sigma)
        head, features = _head(start), _features(start, data)
        weights = torch.zeros(head.out_features, features.shape[1], dtype=torch.float64)
        with new_folder(folder) as draft:
            write_new(draft / state.SETTINGS, msgspec.json.encode(kept))
            weights = _walk(
                weights, features, data.y, self.train_steps, kept, seeded=seed is not None
            )
            _store(draft, start, weights, 0.0, state.record_hashes(data))
        return start.model

    def apply(self, run: Run) -> Guarantee:
        """Walk on without the records, until the run that never had them is near enough."""
        with state.opened(run.state, _State) as (folder, kept):
            leaving, staying = state.check_apart(run.forget, run.retain)
            stored = state.load(folder / _FILE)
            weights, distance, digest = (
                stored.pop(f"langevin.{k}") for k in ("head", "distance", "data")
            )
            state.load_into(run.model.model, stored)
            run.original, distance = run.model.copy(), float(distance)
            if digest.equal(_digest(staying + leaving)):
                distance += len(run.forget) * math.sqrt(2) / (kept.records * kept.decay)
            elif not digest.equal(_digest(staying)):
                raise state.not_the_training_data()
            run.fixed = {"decay": kept.decay, "sigma": kept.sigma, "train_steps": None}
            steps, rho = self._steps_for(distance, kept)
            weights = _walk(
                weights,
                _features(run.model, run.retain),
                run.retain.y,
                steps,
                kept,
                seeded=run.seeded,
            )
            _store(folder, run.model, weights, distance * kept.contraction**steps, staying)
        reference = (
            "a run of as many steps in which these records' terms were always left out of the "
            "loss, if the frozen layers never saw them"
        )
        return certified(rho, self.delta, seeded=run.seeded, reference=reference)

    def _steps_for(self, distance: float, kept: _State) -> tuple[int, float]:
        """Under the same noise the runs are at most `distance` apart, and each step contracts."""
        allowed, c = rho_for(self.epsilon, self.delta), kept.contraction
        for steps in range(1, _MOST_STEPS):
            if (rho := contracted_rho(distance * c**steps, c, steps, kept.sigma)) <= allowed:
                return steps, rho
        raise InputError("this epsilon would take over a million steps; train with more decay")


def _head(model: Classifier) -> nn.Linear:
    """The linear layer whose output is the model's."""
    layers = editable_layers(model)
    head, outputs = layers[-1].uses[-1].layer if layers else None, []
    if isinstance(head, nn.Linear) and len(layers[-1].names) == 1:
        with head.register_forward_hook(lambda _, __, output: outputs.append(output)):
            logits = model(model.example)
        if len(outputs) == 1 and outputs[0].cpu().equal(logits):
            return head
    raise InputError(
        "no bound would hold: the model's scores must come straight from a linear layer"
    )


def _features(model: Classifier, data: Samples) -> torch.Tensor:
    """With a 1 for the bias. Scaling a record's features does not change its predicted class."""
    features = last_inputs(model, data).double()
    if _head(model).bias is not None:
        features = nn.functional.pad(features, (0, 1), value=1)
    return features / features.norm(dim=1, keepdim=True).clamp(min=1)


def _walk(
    weights: torch.Tensor,
    features: torch.Tensor,
    labels: torch.Tensor,
    steps: int,
    kept: _State,
    *,
    seeded: bool,
) -> torch.Tensor:
    """Noisy full-batch steps, projected onto a ball that holds the minimum."""
    outputs = len(weights)
    if int(labels.max()) >= max(outputs, 2):
        raise InputError(f"the data has the label {int(labels.max())}, which the model lacks")
    targets = nn.functional.one_hot(labels, max(outputs, 2))
    radius = math.sqrt(2) / kept.decay
    for _ in track(range(steps), "Langevin steps", steps):
        errors = (class_scores(features @ weights.T).softmax(dim=1) - targets)[:, -outputs:]
        weights = kept.contraction * weights - kept.rate * errors.T @ features / kept.records
        weights += kept.sigma * noise(weights.shape, seeded=seeded)
        weights *= radius / weights.norm().clamp(min=radius)
    return weights


def _digest(hashes: list[bytes]) -> torch.Tensor:
    digest = hashlib.sha256(b"".join(sorted(hashes))).digest()
    return torch.tensor(list(digest), dtype=torch.uint8)


def _store(
    folder: Path, model: Classifier, weights: torch.Tensor, distance: float, hashes: list[bytes]
) -> None:
    """One file, so that the weights and their accounts change together."""
    head = _head(model)
    head.weight.data.copy_(weights[:, : head.in_features])
    if head.bias is not None:
        head.bias.data.copy_(weights[:, -1])
    own = {
        "head": weights,
        "distance": torch.tensor(distance, dtype=torch.float64),
        "data": _digest(hashes),
    }
    state.save(
        folder / _FILE, model.model.state_dict() | {f"langevin.{k}": v for k, v in own.items()}
    )
