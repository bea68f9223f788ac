"""The user's training recipe, for retrained and shadow models, with a cache to resume from."""

import hashlib
import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from ..circuits.errors import InputError
from ..circuits.files import replace_file
from ..circuits.progress import track
from ..unlearning.data import Data, Samples, Source
from ..unlearning.user_code import brief

Train = Callable[..., nn.Module]  # from the tensors x and y, and a `seed` if it has that parameter
Unlearn = Callable[[nn.Module, Data, Data], nn.Module]  # from a model, forget and retain data
Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Trainer:
    """How to train, how to unlearn, and how many models to make."""

    train: Train
    unlearn: Unlearn | None
    seeds: int
    shadows: int
    cache: Path | None

    def trained(self, data: Samples, seed: int) -> nn.Module:
        """One run of the recipe, with torch's generator seeded."""
        named = {"seed": seed} if "seed" in inspect.signature(self.train).parameters else {}
        with torch.random.fork_rng(), torch.enable_grad():
            torch.manual_seed(seed)
            try:
                model = self.train(data.x.clone(), data.y.clone(), **named)
            except Exception as error:
                raise InputError(f"--train, called as f(x, y), failed: {brief(error)}") from error
        if not isinstance(model, nn.Module):
            raise InputError("--train must return the trained nn.Module")
        return model

    def retrained(self, like: nn.Module, retain: Source) -> list[nn.Module]:
        """Models of the original's architecture, trained on all of the retain data."""
        data, models = everything(retain), []
        key = fingerprint(self.train, data)
        for seed in track(range(self.seeds), "Retraining", self.seeds):
            state = self.cached(
                f"{key}-{seed}", lambda seed=seed: self.trained(data, seed).state_dict()
            )
            models.append(deepcopy(like))
            try:
                models[-1].load_state_dict(state)
            except RuntimeError:
                raise InputError("--train must return a model of MODEL's architecture") from None
        return models

    def cached(self, name: str, make: Callable[[], Tensors]) -> Tensors:
        """Tensors from an earlier run, or else made now and kept."""
        path = self.cache and self.cache / f"{name}.safetensors"
        if path and path.exists():
            return safetensors.torch.load_file(path)
        made = {key: value.detach().cpu().contiguous().clone() for key, value in make().items()}
        if path:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(path, safetensors.torch.save(made))
        return made


def everything(source: Source) -> Samples:
    """All of a data set, in memory."""
    return Samples.joined(list(source.everything()))


def fingerprint(*inputs: Any) -> str:
    """Changes with the data, and with a function's name, settings, closure or source file."""
    digest = hashlib.sha256()
    for item in inputs:
        if isinstance(item, Samples):
            for tensor in (item.x, item.y):
                digest.update(f"{tensor.shape}".encode() + tensor.contiguous().numpy().tobytes())
        elif inspect.isfunction(item):
            file = Path(item.__code__.co_filename)
            closure = [cell.cell_contents for cell in item.__closure__ or ()]
            digest.update(repr((item.__qualname__, item.__defaults__, closure)).encode())
            digest.update(file.read_bytes() if file.is_file() else repr(item.__code__).encode())
        else:
            digest.update(repr(item).encode())
    return digest.hexdigest()[:32]
