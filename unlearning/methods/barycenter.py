"""Forgetting an attribute by moving each group's inputs to their Wasserstein-2 barycenter."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import nn

from ...circuits.errors import InputError
from ..classifier import Classifier, Logits
from ..margins import class_scores
from .loop import Guarantee, Run, Training

_MOST_FEATURES = 4096
_ROUNDS = 10


class Repaired(nn.Module):
    """Tells an input's group from the input itself, and moves it by that group's map."""

    maps: torch.Tensor
    shifts: torch.Tensor
    tells: torch.Tensor
    odds: torch.Tensor

    def __init__(self, model: nn.Module, **buffers: torch.Tensor) -> None:
        super().__init__()
        self.inner = Logits(model)
        for name, values in buffers.items():
            self.register_buffer(name, values.float().contiguous())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Batch x classes."""
        flat = x.flatten(1)
        groups = class_scores(flat @ self.tells.T + self.odds).argmax(dim=1)
        chosen = groups == torch.arange(len(self.maps), device=x.device)[:, None]
        moved = ((flat @ self.maps + self.shifts[:, None]) * chosen[..., None]).sum(dim=0)
        return self.inner(moved.reshape(x.shape))


@dataclass(frozen=True)
class FeatureBarycenter(Training):
    """The maps are affine: exact for groups that differ in mean and covariance alone."""

    name: ClassVar[str] = "feature-barycenter"
    of_attribute: ClassVar[bool] = True

    lr: float = 3e-4
    epochs: int = 3

    def apply(self, run: Run) -> Guarantee:
        """Put the maps in front of the model, and fine-tune it on what they give."""
        x, groups = run.retain.x, run.attribute
        assert groups is not None
        if not x.is_floating_point() or (x := x.flatten(1)).shape[1] > _MOST_FEATURES:
            raise InputError(
                f"this needs float inputs of at most {_MOST_FEATURES} values; use feature-penalty"
            )
        maps, shifts = barycenter_maps(
            [x[groups == g].double() for g in range(int(groups.max()) + 1)]
        )
        with warnings.catch_warnings(action="ignore"):  # of inputs that never vary
            teller = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1e-4).fit(
                x.double(), groups
            )
        tells, odds = torch.from_numpy(teller.coef_), torch.from_numpy(teller.intercept_)
        repaired = Repaired(run.model.model, maps=maps, shifts=shifts, tells=tells, odds=odds)
        run.model = Classifier(repaired, run.model.example, run.model.device)
        return super().apply(run)


def barycenter_maps(groups: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """For each group's rows x, the A and b that give x A + b the barycenter's two moments."""
    shares = torch.tensor([len(group) for group in groups]).double() / sum(map(len, groups))
    means = torch.stack([group.mean(dim=0) for group in groups])
    spreads = torch.stack(
        [(g - m).T @ (g - m) / len(g) for g, m in zip(groups, means, strict=True)]
    )
    spreads += (1e-6 * spreads.diagonal(dim1=1, dim2=2).mean() + 1e-12) * torch.eye(means.shape[1])
    middle = torch.einsum("g,gij->ij", shares, spreads)
    for _ in range(_ROUNDS):  # the fixed point of Alvarez-Esteban et al., 2016
        mean_map = torch.einsum("g,gij->ij", shares, _transport(middle, spreads))
        middle = mean_map @ middle @ mean_map
    maps = _transport(spreads, middle)
    return maps, shares @ means - (means[:, None] @ maps)[:, 0]


def _transport(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The optimal map between two centred Gaussians."""
    root, inverse = _power(source, 0.5), _power(source, -0.5)
    return inverse @ _power(root @ target @ root, 0.5) @ inverse


def _power(matrix: torch.Tensor, exponent: float) -> torch.Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.clamp(min=1e-30)[..., None, :] ** exponent) @ vectors.mT
