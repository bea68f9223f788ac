"""Running a user's training recipe."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ..circuits.errors import InputError
from .data import Samples
from .user_code import brief

Train = Callable[..., nn.Module]  # from the tensors x and y, and a `seed` if it has that parameter

_GENERATOR = threading.RLock()  # a cluster's worker may run jobs in several threads


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generators, and give the caller's back afterwards."""
    with _GENERATOR, torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def trained(train: Train, data: Samples, seed: int) -> nn.Module:
    """One run of the recipe, with torch's generator seeded."""
    named = {"seed": seed} if "seed" in inspect.signature(train).parameters else {}
    with seeded(seed), torch.enable_grad():
        try:
            model = train(data.x.clone(), data.y.clone(), **named)
        except Exception as error:
            raise InputError(f"--train, called as f(x, y), failed: {brief(error)}") from error
    if not isinstance(model, nn.Module):
        raise InputError("--train must return the trained nn.Module")
    return model
