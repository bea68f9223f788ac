"""The inputs of a model that takes several."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..circuits.errors import InputError

INPUT = "input"


class Several:
    """Named tensors with the records on their first axis. It stands in for one tensor."""

    def __init__(self, named: Mapping[str, torch.Tensor]) -> None:
        self.named = dict(sorted(named.items()))
        if len({values.shape[:1] for values in named.values()}) != 1:
            raise InputError(f"the inputs {', '.join(named)} differ in their number of records")

    def map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "Several":
        """Apply a function to each."""
        return Several({name: function(values) for name, values in self.named.items()})

    def __len__(self) -> int:
        return len(next(iter(self.named.values())))

    def __getitem__(self, index: Any) -> "Several":
        return self.map(lambda values: values[index])

    def clone(self) -> "Several":
        """A copy."""
        return self.map(torch.clone)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The number of records, and then each input's name and shape."""
        return len(self), *((name, tuple(v.shape[1:])) for name, v in self.named.items())

    def is_floating_point(self) -> bool:
        """No: nothing may treat them as one array of floats."""
        return False

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.cat:
            return cls(
                {name: torch.cat([x.named[name] for x in args[0]]) for name in args[0][0].named}
            )
        return args[0].map(function) if function is torch.zeros_like else NotImplemented


def named(x: Any) -> dict[str, torch.Tensor]:
    """One input or several, by the names that an ONNX export gives them."""
    return x.named if isinstance(x, Several) else {INPUT: x}


def record_bytes(x: Any) -> int:
    """The size of one record of a batch."""
    return max(sum(values[0].nbytes for values in named(x).values()), 1)
