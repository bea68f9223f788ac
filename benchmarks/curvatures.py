"""`layer` against `fisher-blocks` on a personalised vision transformer, masked from its base.

python -m benchmarks.curvatures FOLDER_WITH_CIFAR10_NPZ    (about 15 minutes on 2 cores)

The client's images are grey, and its calibration data lacks the withdrawn class. Forget accuracy
is on the provider's kind of image, and retain accuracy on the client's.
The edits are the solver's own, in floating point, with no proof.
"""

import argparse
import copy
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from transformers import AutoModel

from benchmarks import cifar
from benchmarks.intervals import header, row
from zkunlearn.prover.blocks import Blocks
from zkunlearn.prover.fisher import Fisher
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.curvatures import fisher_factors, layer_curvatures
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.job import Job
from zkunlearn.unlearning.layers import choose
from zkunlearn.unlearning.search import fill, search
from zkunlearn.unlearning.simulation import COMPENSATED, Simulation

SIDE, FORGOTTEN, CALIBRATION = 84, 3, 256


class Dino(nn.Module):
    """DINOv2 ViT-S/14 on 36 patches, with a linear head."""

    def __init__(self) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained("facebook/dinov2-small")
        self.head = nn.Linear(768, 10)

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """The class token and the patches' mean."""
        tokens = self.body(nn.functional.interpolate(x, SIDE, mode="bicubic")).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Logits."""
        return self.head(self.features(x))


@torch.no_grad()
def base_model(data: Samples) -> Dino:
    """The provider's: the head is fitted on frozen features."""
    model = Dino().eval()
    features = torch.cat([model.features(batch.x) for batch in data.batches(64)])
    fitted = LogisticRegression(C=0.01, max_iter=2000).fit(features, data.y)
    model.head.weight.copy_(torch.from_numpy(fitted.coef_))
    model.head.bias.copy_(torch.from_numpy(fitted.intercept_))
    return model


def grey(data: Samples) -> Samples:
    """The client's own kind of image."""
    return Samples(data.x.mean(dim=1, keepdim=True).expand(-1, 3, -1, -1).contiguous(), data.y)


def personalised(base: Dino, data: Samples) -> Dino:
    """One epoch on the client's images, in all MLP layers and the head."""
    model = copy.deepcopy(base).requires_grad_(False)
    named = model.named_parameters()
    weights = [w.requires_grad_(True) for name, w in named if "mlp" in name or "head" in name]
    optimizer = torch.optim.Adam(weights, 1e-5)
    for batch in data.batches(32):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch.x), batch.y).backward()
        optimizer.step()
    return model


def mask_of(base: Dino, data: Samples, name: str) -> list[np.ndarray]:
    """On the base model, in the stored shapes. `name` is `search`, or SCORE:FRACTION."""
    forget, retain = data[data.y == FORGOTTEN][:192], data[data.y != FORGOTTEN][:512]
    job, (score, _, fraction) = Job(base, forget.pair, retain.pair, None), name.partition(":")
    editables = choose(job.classifier, [])
    curvatures = layer_curvatures(job.classifier, editables, job.curvature_sample())
    simulation = Simulation(
        job.classifier, editables, curvatures, score=score if fraction else COMPENSATED
    )
    if fraction:
        fill(simulation, job, round(float(fraction) * simulation.free))
    else:
        search(simulation, job, job.goal(), 1)
    return [m.reshape(e.weight.shape) for m, e in zip(simulation.mask(), editables, strict=True)]


def kept(path: Path, make: Callable[[], Any]) -> Any:
    """From an earlier run in the same folder, or else made now."""
    if not path.exists():
        torch.save(make(), path)
    return torch.load(path, weights_only=False, mmap=True)


def main(folder: Path, work: Path, masks: list[str], dampings: list[float]) -> None:
    """Print a table for each mask."""
    torch.manual_seed(0)
    train, test = (Samples(*cifar.tensors(folder, split)) for split in ("train", "test"))
    base, own = kept(work / "base", lambda: base_model(train[:1500])), grey(train[1500:2500])
    model = Classifier(kept(work / "own", lambda: personalised(base, own)), own.x)
    layers, calibration = choose(model, []), own[own.y != FORGOTTEN][:CALIBRATION]
    start = [editable.weight.detach().clone() for editable in layers]
    blocks, total = [replace(e, block=256) for e in layers], sum(w.numel() for w in start)
    shapes = [Fisher().factor_shape(weight.numel(), total, CALIBRATION) for weight in start]
    curvatures = layer_curvatures(model, layers, calibration)
    tests = test[test.y == FORGOTTEN], grey(test[test.y != FORGOTTEN])

    def factors() -> list[torch.Tensor]:
        return [*map(torch.tensor, fisher_factors(model, layers, calibration, shapes, 1))]

    def accuracies() -> list[float]:
        return [model.margins(data, "Testing").accuracy for data in tests]

    before, edits = kept(work / "before", accuracies), {"`layer`": (layers, lambda: curvatures)}
    for damping in dampings:
        each = partial(scaled, kept(work / "factors", factors), damping)
        edits[f"`fisher-blocks`, damping {damping:g}"] = blocks, each
    for name in masks:
        mask = kept(work / name, partial(mask_of, base, train[2500:], name))
        header(f"{name}: {sum(m.sum() for m in mask) / total:.3%}", "Forget", "Retain", "Recovered")
        row("Before", *map("{:.1%}".format, before), "")
        for editable, weight, zeroed in zip(layers, start, mask, strict=True):
            editable.weight.data.copy_(weight * torch.from_numpy(~zeroed))
        row("Mask alone", *map("{:.1%}".format, alone := accuracies()), "")
        for label, (editables, each) in edits.items():
            for e, curvature, weight, zeroed in zip(editables, each(), start, mask, strict=True):
                e.assign(curvature.compensate(e.view(weight), e.view(torch.from_numpy(zeroed))))
            forget, retain = accuracies()
            row(
                label,
                *map(
                    "{:.1%}".format, (forget, retain, (retain - alone[1]) / (before[1] - alone[1]))
                ),
            )


def scaled(factors: list[torch.Tensor], damping: float) -> Iterator[Blocks]:
    """From factors for a damping of 1."""
    return (Blocks((factor / damping**0.5).numpy()) for factor in factors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--masks", nargs="+", default=["search", "compensated:0.0025", "zk-apex:0.0025"]
    )
    parser.add_argument("--dampings", nargs="*", type=float, default=[0.1, 1, 10])
    parser.add_argument("--keep", type=Path, help="keep the models and masks in this folder")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.data, given.keep or Path(scratch), given.masks, given.dampings)
