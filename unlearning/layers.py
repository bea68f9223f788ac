"""Which of a model's layers are editable, and the second moments of their inputs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch
from torch import nn

from ..circuits.errors import InputError
from ..circuits.records import MAX_INPUTS, grouped
from .classifier import Classifier
from .data import Samples

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_FIRST_OF_MLP = re.compile(
    r"\d\.(.*\.)?(mlp\.(fc1|c_fc|up_proj|0)|intermediate\.dense|ffn\.lin1|linear1|pwconv1)\.weight$"
)
_DEFAULT_INPUTS = 4608  # wider layers cost minutes and gigabytes, so they must be asked for
_DEFAULT_CONVOLUTIONS = 3


@dataclass(frozen=True)
class Editable:
    """A weight tensor, its names, and the layers that compute with it."""

    names: tuple[str, ...]
    layers: tuple[Any, ...]
    block: int | None = None  # the width of its Fisher blocks, if that is its curvature

    @property
    def name(self) -> str:
        """The name that evidence and release use."""
        return self.names[0]

    @property
    def weight(self) -> nn.Parameter:
        """The parameter itself."""
        return self.layers[0].weight

    @property
    def input_axis(self) -> int:
        """GPT-2's Conv1D is a linear layer stored as inputs x outputs."""
        return 0 if _is_transposed(self.layers[0]) else 1

    def view(self, stored: torch.Tensor) -> np.ndarray:
        """A tensor of the weight's shape as G x m x n. On the CPU, it shares the memory."""
        values = stored.detach().cpu().numpy()
        if self.block is not None:
            return values.reshape(-1, 1, self.block)
        return grouped(values, self.input_axis, getattr(self.layers[0], "groups", 1))

    def assign(self, values: np.ndarray) -> None:
        """Set the weight from its view."""
        stored = torch.empty(self.weight.shape)
        self.view(stored)[:] = values
        self.weight.data.copy_(stored)

    @property
    def inputs(self) -> int:
        """Of one neuron."""
        return self.weight.numel() // self.weight.shape[1 - self.input_axis]


def editable_layers(classifier: Classifier) -> list[Editable]:
    """Every linear or convolution weight that the model computes with, in the order of use."""
    names: dict[int, list[str]] = {}
    for name, parameter in classifier.model.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), []).append(name)
    layers: dict[int, list[Any]] = {}
    for layer in dict.fromkeys(classifier.ran):
        supported = isinstance(layer, (nn.Linear, *_CONVOLUTIONS)) or _is_transposed(layer)
        if supported and id(layer.weight) in names:
            layers.setdefault(id(layer.weight), []).append(layer)
    return [Editable(tuple(names[key]), tuple(users)) for key, users in layers.items()]


def choose(classifier: Classifier, patterns: Sequence[str]) -> list[Editable]:
    """The weights whose names match, or without patterns the architecture's default."""
    candidates = editable_layers(classifier)
    if not candidates:
        raise InputError("the model has no linear or convolution layer, so nothing is editable")
    if not patterns:
        return _default(candidates)
    matched = {name for pattern in patterns for name in _match(classifier, candidates, pattern)}
    chosen = [editable for editable in candidates if matched.intersection(editable.names)]
    for editable in chosen:
        if editable.inputs > MAX_INPUTS:
            raise InputError(f"{editable.name} has over {MAX_INPUTS:,} inputs; leave it out")
    return chosen


def _match(classifier: Classifier, candidates: list[Editable], pattern: str) -> list[str]:
    parameters = dict(classifier.model.named_parameters(remove_duplicate=False))
    supported = {name for editable in candidates for name in editable.names}
    names = [
        n for n in parameters if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.weight")
    ]
    example = f"such as {_default(candidates)[-1].name}"
    if not names:
        raise InputError(f"--editable {pattern!r} matches no parameter; give a name {example}")
    weights = [name for name in names if parameters[name].ndim > 1]  # biases stay as they are
    if wrong := [name for name in weights or names if name not in supported]:
        raise InputError(
            f"{wrong[0]} is unsupported: only the weights of linear and convolution layers that "
            f"the model calls are editable, {example}"
        )
    return weights


def _default(candidates: list[Editable]) -> list[Editable]:
    """A transformer's first MLP layers, or else the last convolutions and hidden linear layers.

    The output layer is the last resort: editing it hides a class, and leaves its features in place.
    """
    hidden = [editable for editable in candidates[:-1] if editable.inputs <= _DEFAULT_INPUTS]
    convolutions = [e for e in hidden if isinstance(e.layers[0], _CONVOLUTIONS)]
    early = convolutions[:-_DEFAULT_CONVOLUTIONS]
    return (
        [editable for editable in hidden if _FIRST_OF_MLP.search(editable.name)]
        or [editable for editable in hidden if editable not in early]
        or [min(candidates, key=lambda editable: editable.inputs)]
    )


def _is_transposed(layer: nn.Module) -> bool:
    return type(layer).__name__ == "Conv1D" and type(layer).__module__.startswith("transformers.")


def second_moments(
    classifier: Classifier, editables: Sequence[Editable], samples: Samples, label: str
) -> list[np.ndarray]:
    """For each weight, the G x n x n sum of x x^T over its layers' inputs, for each sample."""
    with recording(editables) as sums:
        classifier.logits(samples, label)
    return [total.div_(len(samples)).numpy() for total in sums]


@contextmanager
def recording(editables: Sequence[Editable]) -> Iterator[list[torch.Tensor]]:
    """Sums that grow by x x^T whenever the model runs."""
    shapes = [editable.view(editable.weight).shape for editable in editables]
    sums = [torch.zeros(g, n, n, dtype=torch.float64) for g, _, n in shapes]
    hooks = []
    for editable, total in zip(editables, sums, strict=True):

        def add(layer: Any, args: Any, kwargs: Any, total: torch.Tensor = total) -> None:
            x = _layer_inputs(layer, [*args, *kwargs.values()][0].detach())
            total += x.mT @ x

        hooks += [m.register_forward_pre_hook(add, with_kwargs=True) for m in editable.layers]
    try:
        yield sums
    finally:
        for hook in hooks:
            hook.remove()


def _layer_inputs(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """G x count x n: every vector that a row of the weights is multiplied with."""
    if not isinstance(layer, _CONVOLUTIONS):
        return x.reshape(1, -1, x.shape[-1])
    axes = len(layer.kernel_size)
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    x = nn.functional.pad(x, layer._reversed_padding_repeated_twice, mode)
    for axis, size in enumerate(layer.kernel_size):
        gap = layer.dilation[axis]
        x = x.unfold(2 + axis, gap * (size - 1) + 1, layer.stride[axis])[..., ::gap]
    patches = x.movedim(1, 1 + axes)  # batch, positions..., channels, kernel...
    return patches.reshape(-1, layer.groups, layer.weight[0].numel()).transpose(0, 1)
