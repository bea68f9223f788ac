"""The demo's job: a small network on scikit-learn's copy of the UCI handwritten digits."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from .saving import save_weights

FORGOTTEN, WIDTH = 3, 128
_TRAINING_RECORDS = 1300
_MODEL_FILE = """from zkunlearn.unlearning import digits


def network():
    return digits.network({width})


def train(x, y):
    return digits.train(x, y, {width})
"""

Pair = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class Job:
    """A trained model and its data. `tests` has unseen images of the digit, and of the others."""

    model: nn.Module
    calibration: Pair
    forget: Pair
    retain: Pair
    tests: tuple[Pair, Pair]
    holdout: Pair


def network(width: int = WIDTH) -> nn.Module:
    """Untrained."""
    return nn.Sequential(
        nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)
    )


def prepare(out: Path | None = None, width: int = WIDTH) -> Job:
    """Train the network. With `out`, also save the job there for use with the commands."""
    images, labels = load_digits(return_X_y=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        order = torch.randperm(len(labels))
        x, y = torch.tensor(images).float()[order] / 16, torch.tensor(labels)[order]
        seen, digit = torch.arange(len(y)) < _TRAINING_RECORDS, y == FORGOTTEN
        model = train(x[seen], y[seen], width)
    parts = {
        "calibration": seen,
        "forget": seen & digit,
        "retain": seen & ~digit,
        "test-forget": ~seen & digit,
        "test-retain": ~seen & ~digit,
        "holdout": ~seen,
    }
    pairs = [(x[rows], y[rows]) for rows in parts.values()]
    if out is not None:
        (out / "model.py").write_text(_MODEL_FILE.format(width=width))
        save_weights(model, out / "weights.safetensors")
        for name, (inputs, targets) in zip(parts, pairs, strict=True):
            np.savez(out / f"{name}.npz", x=inputs.numpy(), y=targets.numpy())
    return Job(model, pairs[0], pairs[1], pairs[2], (pairs[3], pairs[4]), pairs[5])


def record(job: Job, digit: int) -> bytes:
    """The training images of one digit, as an .npz."""
    (x, y), file = job.calibration, io.BytesIO()
    np.savez(file, x=x[y == digit].numpy(), y=y[y == digit].numpy())
    return file.getvalue()


def train(x: torch.Tensor, y: torch.Tensor, width: int = WIDTH) -> nn.Module:
    """The training recipe."""
    model = network(width)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(30):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    return model.eval()
