"""Ten times ViT-B/16's editable weights, in a model above ONNX's 2 GB, beside one time.

python -m benchmarks.scale    (about 12 minutes on 2 cores, and 12 GB of memory)

The models are stacks of ViT-B/16's MLP with random weights, and the 4% masks are random.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.intervals import header, row
from benchmarks.measure import random_request, zkunlearn


class Block(nn.Module):
    """4.7 million weights, of which half are editable by default."""

    def __init__(self) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """A residual step."""
        return x + self.mlp(nn.functional.layer_norm(x, [768]))


def once() -> nn.Module:
    """28 million editable weights."""
    return nn.Sequential(*(Block() for _ in range(12)), nn.Linear(768, 10))


def ten_times() -> nn.Module:
    """283 million."""
    return nn.Sequential(*(Block() for _ in range(120)), nn.Linear(768, 10))


def measure(name: str, work: Path) -> None:
    """Print one row."""
    space, key, data = work / "space", work / "key", work / "calibration.npz"
    np.savez(data, x=np.random.default_rng(0).normal(size=(1024, 768)))
    zkunlearn("keygen", key)
    runs = [
        zkunlearn(
            "enroll",
            f"{__file__}:{name}",
            "--calibration",
            data,
            "--workspace",
            space,
            "--key",
            key,
        )
    ]
    runs.append(zkunlearn("unlearn", space, random_request(space, key, 0.04)))
    for more in ((), ("--release", space / "release")):
        runs.append(zkunlearn("verify", space / "evidence", "--no-cache", *more))
    size = sum(file.stat().st_size for file in space.glob("release/*")) / 1e9
    row(name, f"{size:.2f} GB", *(f"{run.seconds:.1f} s, {run.gigabytes:.2f} GB" for run in runs))


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # `enroll` imports this file
    header("", "Model", "`enroll`", "`unlearn`", "`verify`", "`verify --release`")
    for model in (once, ten_times):
        with tempfile.TemporaryDirectory() as scratch:
            measure(model.__name__, Path(scratch))
