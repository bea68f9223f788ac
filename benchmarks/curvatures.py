"""`layer` against `fisher-blocks` on a personalised vision transformer, masked from its base.

python -m benchmarks.curvatures FOLDER_WITH_CIFAR10_NPZ    (about 15 minutes on 2 cores)

The client's images are grey, and its calibration data lacks the withdrawn class. Forget accuracy
is on the provider's kind of image, and retain accuracy on the client's.
The edits are the solver's own, in floating point, with no proof.
"""

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from transformers import AutoModel

from benchmarks import cifar
from zkunlearn.prover.blocks import Blocks
from zkunlearn.prover.fisher import DAMPING, Fisher
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.curvatures import fisher_factors, layer_curvatures
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.job import Job
from zkunlearn.unlearning.layers import choose
from zkunlearn.unlearning.search import fill, search
from zkunlearn.unlearning.simulation import ZK_APEX, Simulation

SIDE, FORGOTTEN, CALIBRATION = 84, 3, 256
DAMPINGS = (0.1, 1, 10)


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


def masks(base: Dino, data: Samples, fraction: float) -> dict[str, list[np.ndarray]]:
    """The default search's and the paper's, on the base model, in the tensors' stored shapes."""
    forget, retain = data[data.y == FORGOTTEN][:192], data[data.y != FORGOTTEN][:512]
    found = {}
    for name in ("default", ZK_APEX):
        job = Job(base, (forget.x, forget.y), (retain.x, retain.y), None)
        editables = choose(job.classifier, [])
        if name == "default":
            curvatures = layer_curvatures(job.classifier, editables, job.curvature_sample())
            search(
                simulation := Simulation(job.classifier, editables, curvatures), job, job.goal(), 1
            )
        else:
            simulation = Simulation(job.classifier, editables, curvatures, score=ZK_APEX)
            fill(simulation, job, round(fraction * simulation.free))
        found[name] = [
            m.reshape(e.weight.shape) for m, e in zip(simulation.mask(), editables, strict=True)
        ]
    return found


def main(folder: Path, fraction: float) -> None:
    """Print a table for each mask."""
    torch.manual_seed(0)
    train, test = (Samples(*cifar.tensors(folder, split)) for split in ("train", "test"))
    base, own = base_model(train[:1500]), grey(train[1500:2500])
    chosen, kept = masks(base, train[2500:], fraction), own[own.y != FORGOTTEN]
    model = Classifier(personalised(base, own), own.x)
    layers, calibration = choose(model, []), kept[:CALIBRATION]
    start = [editable.weight.detach().clone() for editable in layers]
    blocks = [replace(editable, block=256) for editable in layers]
    total = sum(weight.numel() for weight in start)
    shapes = [Fisher().factor_shape(weight.numel(), total, CALIBRATION) for weight in start]
    factors = fisher_factors(model, layers, calibration, shapes, DAMPING)
    edits = {
        name: (layers, layer_curvatures(model, layers, data[:CALIBRATION]))
        for name, data in (("`layer`", kept), ("`layer`, with the class in its calibration", own))
    }
    tests = test[test.y == FORGOTTEN], grey(test[test.y != FORGOTTEN])

    def accuracies() -> list[float]:
        return [model.margins(data, "Testing").accuracy for data in tests]

    before = accuracies()
    for name, mask in chosen.items():
        print(f"\nThe {name} mask: {sum(m.sum() for m in mask) / total:.3%}; rank {shapes[0][2]}\n")
        print("| | Forget | Retain | Recovered |\n|---|---|---|---|")
        print("| Before | {:.1%} | {:.1%} | |".format(*before))
        for editable, weight, zeroed in zip(layers, start, mask, strict=True):
            editable.weight.data.copy_(weight * torch.from_numpy(~zeroed))
        print("| Mask alone | {:.1%} | {:.1%} | |".format(*(alone := accuracies())))
        for edit in (*edits, *DAMPINGS):
            scaled = (Blocks(f * np.float32(DAMPING / edit) ** 0.5) for f in factors)
            editables, curvatures = edits.get(edit, (blocks, scaled))
            for e, curvature, weight, zeroed in zip(
                editables, curvatures, start, mask, strict=True
            ):
                e.assign(curvature.compensate(e.view(weight), e.view(torch.from_numpy(zeroed))))
            forget, retain = accuracies()
            label = edit if edit in edits else f"`fisher-blocks`, damping {edit}"
            recovered = (retain - alone[1]) / (before[1] - alone[1])
            print(f"| {label} | {forget:.1%} | {retain:.1%} | {recovered:.1%} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fraction", type=float, default=0.0005, help="of the paper's mask")
    given = parser.parse_args()
    main(given.data, given.fraction)
