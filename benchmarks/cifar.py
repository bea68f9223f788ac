"""CIFAR-10 from a folder with cifar10-train.npz and cifar10-test.npz, and a small CNN for it."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

Pair = tuple[torch.Tensor, torch.Tensor]


def images(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images and labels, in a fixed random order."""
    with np.load(folder / f"cifar10-{split}.npz") as arrays:
        order = np.random.default_rng(0).permutation(len(arrays["y"]))
        return arrays["x"][order], arrays["y"][order]


def tensors(folder: Path, split: str) -> Pair:
    """The same, as the CNN takes them."""
    x, y = images(folder, split)
    scaled = torch.from_numpy(x).permute(0, 3, 1, 2) / 64 - 2
    return scaled.contiguous(), torch.from_numpy(y)


def cnn() -> nn.Module:
    """Three convolutions and two linear layers."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 10))


def train(data: Pair, seed: int, epochs: int = 20, *, augmented: bool = False) -> nn.Module:
    """Without shifts and flips, the model memorises its records."""
    torch.manual_seed(seed)
    model, (x, y) = cnn().to(memory_format=torch.channels_last), data
    optimizer = torch.optim.Adam(model.parameters())
    steps = epochs * -(-len(x) // 64)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            inputs = _moved(x[batch]) if augmented else x[batch]
            nn.functional.cross_entropy(model(inputs), y[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def _moved(x: torch.Tensor) -> torch.Tensor:
    top, left, flip = torch.randint(9, (3,)).tolist()
    shifted = nn.functional.pad(x, [4] * 4, mode="reflect")[..., top : top + 32, left : left + 32]
    return shifted.flip(3) if flip % 2 else shifted
