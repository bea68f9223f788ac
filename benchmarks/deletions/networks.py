"""The networks that the deletion benchmark trains, and the loop that trains them."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn

from zkunlearn.unlearning.data import Samples


def mlp(*widths: int) -> nn.Module:
    """Linear layers of these widths, with ReLU between them."""
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def narrow_cnn() -> nn.Module:
    """A CNN for 28 x 28 grey images whose first layer has only eight filters."""
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10)),
    )


def _normalised(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.skip = nn.Identity() if stride == 1 else _normalised(inputs, outputs, 1, stride)
        self.first = _normalised(inputs, outputs, 3, stride)
        self.second = _normalised(outputs, outputs, 3, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.skip(x) + self.second(self.first(x).relu())).relu()


def resnet() -> nn.Module:
    """A ResNet with three residual blocks, for 32 x 32 colour images."""
    return nn.Sequential(
        *(_normalised(3, 16, 3, 2), nn.ReLU(), _Block(16, 16), _Block(16, 32), _Block(32, 64)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )


def fitted(
    make: Callable[[], nn.Module],
    data: Samples,
    seed: int,
    *,
    epochs: int,
    rate: float,
    batch: int | None = 64,
    annealed: bool = False,
) -> nn.Module:
    """A new network, trained with Adam. Without `batch`, each step takes all of the data."""
    torch.manual_seed(seed)
    model, size = make().train(), batch or len(data)
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], rate)
    steps = epochs * -(-len(data) // size)
    schedule = annealed and torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    for _ in range(epochs):
        for rows in torch.randperm(len(data)).split(size):
            optimizer.zero_grad()
            _loss(model, data[rows]).backward()
            optimizer.step()
            if schedule:
                schedule.step()
    return model.eval()


def _loss(model: nn.Module, batch: Samples) -> torch.Tensor:
    outputs = model(batch.x) if torch.is_tensor(batch.x) else model(**batch.x.named)
    outputs = getattr(outputs, "logits", outputs)
    if batch.y.is_floating_point():
        return nn.functional.mse_loss(outputs[:, 0], batch.y)
    return nn.functional.cross_entropy(outputs, batch.y)
