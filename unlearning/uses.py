"""How layers compute with their weights: which vectors a weight's rows are multiplied with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import nn

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)

_ATTENDED = {  # the arguments of MultiheadAttention that each of its weights meets
    "in_proj_weight": ("query", "key", "value"),
    "q_proj_weight": ("query",),
    "k_proj_weight": ("key",),
    "v_proj_weight": ("value",),
}
_OUT = "out_proj.weight"


@dataclass(frozen=True)
class Use:
    """One weight of one layer."""

    layer: Any
    path: str = "weight"

    @property
    def weight(self) -> nn.Parameter:
        """The parameter itself."""
        return attrgetter(self.path)(self.layer)

    @contextmanager
    def watched(self, see: Callable[[torch.Tensor], object]) -> Iterator[None]:
        """Whenever the layer runs, pass on the weight's inputs as G x count x n."""

        @torch.no_grad()
        def hook(_: object, args: Any, kwargs: Any) -> None:
            see(self._inputs(args, kwargs).detach())

        with self.layer.register_forward_pre_hook(hook, with_kwargs=True):
            yield

    def _inputs(self, args: Any, kwargs: Any) -> torch.Tensor:
        x = [*args, *kwargs.values()][0]
        if isinstance(self.layer, CONVOLUTIONS):
            return _patches(self.layer, x)
        if self.path == _OUT:
            x = _attended(self.layer, args, kwargs)
        elif self.path in _ATTENDED:
            given = dict(zip(("query", "key", "value"), args, strict=False)) | kwargs
            distinct = {id(given[name]): given[name] for name in _ATTENDED[self.path]}
            x = torch.cat([values.flatten(0, -2) for values in distinct.values()])
        return x.reshape(1, -1, x.shape[-1])


class Transposed(nn.Module):
    """A linear layer without a bias, stored as inputs x outputs."""

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    def reset_parameters(self) -> None:
        """As `nn.Linear` starts."""
        nn.init.uniform_(self.weight, -(len(self.weight) ** -0.5), len(self.weight) ** -0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """x W."""
        return x @ self.weight


def uses_in(layer: nn.Module) -> list[Use]:
    """The weights of a linear, convolution or attention layer, and none of any other."""
    if isinstance(layer, nn.MultiheadAttention):
        return [Use(layer, p) for p in (*_ATTENDED, _OUT) if attrgetter(p)(layer) is not None]
    plain = isinstance(layer, (nn.Linear, *CONVOLUTIONS)) or is_transposed(layer)
    return [Use(layer)] if plain else []


def is_transposed(layer: nn.Module) -> bool:
    """Whether it is `Transposed`, or GPT-2's Conv1D."""
    return isinstance(layer, Transposed) or (
        type(layer).__name__ == "Conv1D" and type(layer).__module__.startswith("transformers.")
    )


def _attended(layer: nn.MultiheadAttention, args: Any, kwargs: Any) -> torch.Tensor:
    """The layer never calls its `out_proj`, so run it once more with the identity in its place."""
    own = layer.out_proj
    identity: Any = nn.utils.skip_init(nn.Linear, *own.weight.shape, device=own.weight.device)
    nn.init.eye_(identity.weight)
    nn.init.zeros_(identity.bias)
    layer.out_proj = identity
    try:
        return layer.forward(*args, **kwargs)[0]
    finally:
        layer.out_proj = own


def _patches(layer: Any, x: torch.Tensor) -> torch.Tensor:
    axes = len(layer.kernel_size)
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    x = nn.functional.pad(x, layer._reversed_padding_repeated_twice, mode)
    for axis, size in enumerate(layer.kernel_size):
        gap = layer.dilation[axis]
        x = x.unfold(2 + axis, gap * (size - 1) + 1, layer.stride[axis])[..., ::gap]
    patches = x.movedim(1, 1 + axes)  # batch, positions..., channels, kernel...
    return patches.reshape(-1, layer.groups, layer.weight[0].numel()).transpose(0, 1)
