"""The directions of each layer's input that some data uses, and steps that stay out of them."""

import numpy as np
import torch

from ...circuits.errors import InputError
from ..classifier import Classifier
from ..data import Samples
from ..layers import editable_layers, second_moments

_MOST_RECORDS = 1024
_MOST_INPUTS = 4608  # wider layers would take minutes, and stay as they are


class Subspaces:
    """For the linear, convolution and attention weights: B, which holds `energy` of the inputs."""

    def __init__(self, model: Classifier, data: Samples, energy: float) -> None:
        self._layers = [layer for layer in editable_layers(model) if layer.inputs <= _MOST_INPUTS]
        if not self._layers:
            raise InputError("this needs a model with linear, convolution or attention layers")
        self.weights = [layer.weight for layer in self._layers]
        sample = data[torch.randperm(len(data))[:_MOST_RECORDS]]
        moments = second_moments(model, self._layers, sample, "Measuring the retain data")
        self._bases = [_basis(moment, energy) for moment in moments]

    def off(self, index: int, step: torch.Tensor | None) -> torch.Tensor:
        """A step of one weight, times I - B B^T. It leaves the outputs on that data alone."""
        layer, basis = self._layers[index], self._bases[index]
        if step is None:
            return torch.zeros_like(layer.weight)
        rows = torch.from_numpy(layer.view(step))
        return layer.stored((rows - rows @ basis @ basis.mT).numpy())


def _basis(moments: np.ndarray, energy: float) -> torch.Tensor:
    """G x n x k. A group that needs fewer than k directions has zeros for the rest."""
    values, vectors = torch.linalg.eigh(torch.from_numpy(moments))
    needed = values.cumsum(dim=1) > (1 - energy) * values.sum(dim=1, keepdim=True)
    return (vectors * needed[:, None])[:, :, needed.any(dim=0)].float()
