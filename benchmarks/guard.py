"""Compare the refusals of the guard of `unlearn` with what each step really costs.

python -m benchmarks.guard [--seed N] [--steps]

Every step is a dry run on a new enrollment of a small model of scikit-learn's digits. The guard's
rules were chosen with seed 0. It takes under a minute of one core.
"""

import argparse
import copy
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sklearn.datasets import load_digits
from torch import nn

from benchmarks.deletions.networks import fitted, mlp
from benchmarks.intervals import header, row
from zkunlearn.circuits.errors import CannotForget
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.requests import sign_request
from zkunlearn.prover import dry_run
from zkunlearn.prover.workspace import Workspace
from zkunlearn.unlearning import Fisher, enroll, request
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.regression import explained

TRAINING, HOLDOUT = 1000, 250  # records; the other 547 measure the real loss
WRONG = 20  # the first training records have wrong labels, so that deleting them takes an edit
DRAWS = 3  # of each size of random mask
BANDS = {"at most 5": 5, "5 to 20": 20, "20 to 40": 40, "over 40": math.inf}

RECORDS, CLASSES = "searched, for records", "searched, for classes"
RANDOM, ROWS, FRACTION = "random", "whole rows", "`--fraction`"


def normalised_cnn() -> nn.Module:
    """A CNN with batch normalisation whose first layer has only eight filters."""
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(128, 48), nn.ReLU(), nn.Linear(48, 10)),
    )


class TinyTransformer(nn.Module):
    """Two of torch's encoder layers, with each pair of an image's rows as a token."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places = nn.Linear(16, 32), nn.Parameter(0.1 * torch.randn(4, 32))
        layer = nn.TransformerEncoderLayer(32, 2, 64, 0, batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(32, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Logits."""
        return self.head(self.blocks(self.embed(x.reshape(-1, 4, 16)) + self.places).mean(dim=1))


def one_logit() -> nn.Module:
    """An MLP with one output. The score of zero beside it is for training alone."""
    return nn.Sequential(mlp(64, 48, 48, 1), nn.ConstantPad1d((1, 0), 0))


@dataclass(frozen=True)
class Recipe:
    """A network, the labels that it learns for the digits, and the classes that requests delete."""

    make: Callable[[], nn.Module]
    epochs: int
    label: Callable[[torch.Tensor], torch.Tensor] = torch.clone
    deleted: Sequence[Sequence[int]] = ((3,), (8,), (0, 1), (2, 4, 5, 7, 9), tuple(range(8)))
    fisher: Fisher | None = None


RECIPES = {
    "MLP": Recipe(partial(mlp, 64, 64, 64, 10), 40),
    "MLP, Fisher blocks": Recipe(partial(mlp, 64, 32, 32, 10), 40, fisher=Fisher(64, 16)),
    "CNN": Recipe(normalised_cnn, 12),
    "transformer": Recipe(TinyTransformer, 15),
    "one logit": Recipe(one_logit, 40, lambda digits: digits % 2, [(0,), (1,)]),
    "regression": Recipe(partial(mlp, 64, 48, 48, 1), 40, lambda digits: (digits - 4.5) / 3, ()),
}


@dataclass(frozen=True)
class Asked:
    """A signed request, or None if `request` declined to make it."""

    kind: str
    detail: str
    signed: bytes | None
    deleted: Sequence[int] = ()  # classes whose loss does not count


@dataclass(frozen=True)
class Judged:
    """A step's real loss in points, and whether the guard refuses it."""

    model: str
    kind: str
    detail: str
    loss: float
    refused: bool
    refused_without: bool  # in a workspace without private/sensitivity.npz


class Subject:
    """A model that has been trained and enrolled in an empty folder."""

    def __init__(self, name: str, seed: int, work: Path) -> None:
        self.name, self.recipe, self.work = name, RECIPES[name], work
        self.random, self.key = np.random.default_rng(seed), Ed25519PrivateKey.generate()
        images, digits = load_digits(return_X_y=True)
        order = self.random.permutation(len(digits))
        x, y = torch.tensor(images[order]).float() / 16, torch.tensor(digits[order])
        y[:WRONG] = (y[:WRONG] + 5) % 10
        data, end = Samples(x, self.recipe.label(y)), TRAINING + HOLDOUT
        self.data, self.holdout, self.test = data[:TRAINING], data[TRAINING:end], data[end:]
        model = fitted(self.recipe.make, self.data, seed, epochs=self.recipe.epochs, rate=5e-3)
        self.model = next(model.children()) if self.recipe.make is one_logit else model
        self.space = Workspace(work / "space")
        # The requester is not the operator, whose own measurements the guard would trust.
        parties = {"key": Ed25519PrivateKey.generate(), "requesters": [self.key.public_key()]}
        enroll(self.model, self.data.pair, self.space.root, fisher=self.recipe.fisher, **parties)
        self.enrollment = self.space.history().enrollment

    def requests(self) -> Iterator[Asked]:
        """Honest requests with default settings, and then masks that come with no figures."""
        rows, tensors = torch.arange(TRAINING), self.enrollment.header.tensors
        for count in (3, WRONG, 100):
            yield Asked(RECORDS, str(count), self._requested(rows < count))
        for classes in self.recipe.deleted:
            gone = torch.isin(self.data.y, torch.tensor(classes))
            yield Asked(CLASSES, str(list(classes)), self._requested(gone), classes)
        for share in (0.01, 0.04, 0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97) * DRAWS:
            masks = [self.random.random(tensor.shape) < share for tensor in tensors]
            yield Asked(RANDOM, str(share), self._signed(masks))
        for share in (0.04, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8) * DRAWS:
            chosen = (self.random.permutation(t.shape[0]) < share * t.shape[0] for t in tensors)
            masks = [
                np.repeat(own, tensor.size // len(own)).reshape(tensor.shape)
                for own, tensor in zip(chosen, tensors, strict=True)
            ]
            yield Asked(ROWS, str(share), self._signed(masks))
        for share in (0.002, 0.01, 0.02, 0.04, 0.1, 0.2):
            signed = self._requested(rows >= TRAINING - 100, share)
            assert signed is not None
            mask = self.space.history().pending([signed]).mask
            yield Asked(FRACTION, str(share), self._without_report(mask))

    def judged(self, asked: Asked) -> Judged:
        """Put a request to the guard, with its statistics and without them."""
        assert asked.signed is not None
        path, aside = self.work / "request.zku", self.work / "aside"
        path.write_bytes(asked.signed)
        step = without = dry_run(self.space.root, path)
        if self.space.sensitivity.exists():
            self.space.sensitivity.rename(aside)
            without = dry_run(self.space.root, path)
            aside.rename(self.space.sensitivity)
        edited = copy.deepcopy(self.model)
        for name, values in step.weights.items():
            edited.get_parameter(name).data.copy_(torch.from_numpy(values))
        staying = self.test[~torch.isin(self.test.y, torch.tensor(asked.deleted))]
        loss = 100 * (_quality(self.model, staying) - _quality(edited, staying))
        refusals = step.refusal is not None, without.refusal is not None
        return Judged(self.name, asked.kind, asked.detail, loss, *refusals)

    def _requested(self, gone: torch.Tensor, fraction: float | None = None) -> bytes | None:
        given = self.space.root, self.model, self.data[gone].pair, self.data[~gone].pair
        try:
            return request(*given, holdout=self.holdout.pair, fraction=fraction, key=self.key).data
        except CannotForget:
            return None

    def _signed(self, masks: Sequence[np.ndarray]) -> bytes:
        tensors = self.enrollment.header.tensors
        views = (tensor.view(mask) for tensor, mask in zip(tensors, masks, strict=True))
        return self._without_report(Mask.of(tensors, views))

    def _without_report(self, mask: Mask) -> bytes:
        return sign_request(mask, self.enrollment.digest, self.enrollment.digest, self.key)


@torch.no_grad()
def _quality(model: nn.Module, data: Samples) -> float:
    """Accuracy or, for a regression, R squared."""
    outputs = model(data.x)
    if data.y.is_floating_point():
        return float(explained(outputs, data.y[:, None]).mean())
    predicted = outputs.argmax(dim=1) if outputs.shape[1] > 1 else outputs[:, 0] > 0
    return float((predicted == data.y).float().mean())


def _band(step: Judged) -> str:
    return next(name for name, most in BANDS.items() if step.loss <= most)


def _counts(steps: Sequence[Judged]) -> tuple[int, int, int]:
    return len(steps), sum(s.refused for s in steps), sum(s.refused_without for s in steps)


def tables(steps: Sequence[Judged]) -> None:
    """Print the refusals by the kind of mask, and then those of the worst steps by model."""
    columns = "Steps", "Refused", "Refused without `sensitivity.npz`"
    header("Mask", "Real loss, in points", *columns)
    for kind in (RECORDS, CLASSES, RANDOM, ROWS, FRACTION):
        for band in BANDS:
            if own := [step for step in steps if (step.kind, _band(step)) == (kind, band)]:
                row(kind, band, *_counts(own))
    header("Model, where the loss is over 40", *columns)
    for model in RECIPES:
        row(model, *_counts([step for step in steps if step.model == model and step.loss > 40]))


def main() -> None:
    """Judge every request on every model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", action="store_true", help="print every step too")
    given = parser.parse_args()
    torch.set_num_threads(1)
    steps, declined = [], 0
    for name in RECIPES:
        with tempfile.TemporaryDirectory() as work:
            subject = Subject(name, given.seed, Path(work))
            for asked in subject.requests():
                if asked.signed is None:
                    declined += 1
                else:
                    steps.append(subject.judged(asked))
    if given.steps:
        header("Model", "Mask", "Size or classes", "Real loss", "Refused", "Refused without")
        for step in steps:
            refusals = step.refused, step.refused_without
            row(step.model, step.kind, step.detail, f"{step.loss:.1f}", *refusals)
    tables(steps)
    print(f"\n`request` itself declined {declined} deletions, which never reached the guard.")


if __name__ == "__main__":
    main()
