"""`layer` against `fisher-blocks` on a personalised vision transformer, masked from its base.

python -m benchmarks.curvatures FOLDER_WITH_CIFAR10_NPZ    (about 15 minutes on 2 cores)

The client's images are grey, and its calibration data lacks the withdrawn class. Forget accuracy
is on the provider's kind of image, and retain accuracy on the client's.
The edits are the solver's own, in floating point, with no proof.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import cifar
from benchmarks.dino import Dino, base_model, grey, personalised
from benchmarks.intervals import header, row
from zkunlearn.prover.blocks import Blocks
from zkunlearn.prover.fisher import Fisher
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.curvatures import fisher_factors, layer_curvatures
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.layers import choose
from zkunlearn.unlearning.masks.fixed_size import COMPENSATED, fill
from zkunlearn.unlearning.masks.goals import WholeClass
from zkunlearn.unlearning.masks.job import Job
from zkunlearn.unlearning.masks.search import search
from zkunlearn.unlearning.masks.simulation import Simulation

FORGOTTEN, CALIBRATION = 3, 256


def mask_of(base: Dino, data: Samples, name: str) -> list[np.ndarray]:
    """On the base model, in the stored shapes. `name` is `search`, or SCORE:FRACTION."""
    forget, retain = data[data.y == FORGOTTEN][:192], data[data.y != FORGOTTEN][:512]
    job, (score, _, fraction) = Job(base, forget.pair, retain.pair, None), name.partition(":")
    editables, records = choose(job.classifier, []), job.calibration()
    halves = (records,) if fraction else (records[::2], records[1::2])
    curvatures = [layer_curvatures(job.classifier, editables, half) for half in halves]
    simulation = Simulation(editables, *curvatures)
    if fraction:
        fill(simulation, job, round(float(fraction) * simulation.size), score)
    else:
        search(simulation, job, WholeClass(job, on_copy=True), None, COMPENSATED)
    return [m.reshape(e.weight.shape) for m, e in zip(simulation.masks(), editables, strict=True)]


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
