"""Finds the parameters of a model that its training left unchanged."""

from collections import defaultdict

import torch
from torch import nn

from .classifier import unwrapped


def untrained_names(model: nn.Module, base: nn.Module | None = None) -> set[str]:
    """The names of the parameters that are frozen, or that are the same as in `base`.

    A model in which every parameter is frozen was prepared for inference, so there being frozen
    says nothing about training. The base's parameters are matched by their values alone, so the
    base may name them differently, and may lack some of the model's layers.
    """
    parameters = dict(unwrapped(model).named_parameters(remove_duplicate=False))
    frozen = {name for name, parameter in parameters.items() if not parameter.requires_grad}
    untrained = frozen if len(frozen) < len(parameters) else set()
    if base is None:
        return untrained

    by_shape: dict[torch.Size, list[torch.Tensor]] = defaultdict(list)
    for parameter in base.parameters():
        by_shape[parameter.shape].append(parameter)
        if parameter.ndim == 2:  # an ONNX file often stores a linear layer transposed
            by_shape[parameter.T.shape].append(parameter.T)
    for name, parameter in parameters.items():
        if any(_same_values(parameter, other) for other in by_shape[parameter.shape]):
            untrained.add(name)
    return untrained


def _same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two tensors of one shape are equal, at the lower of their two precisions."""
    coarser = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
    return torch.equal(first.detach().to("cpu", coarser), second.detach().to("cpu", coarser))
