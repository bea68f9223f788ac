"""The user's training recipe, for retrained and shadow models, with a cache to resume from."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from ..circuits.files import replace_file
from ..circuits.progress import track
from ..prover.cluster import elsewhere
from ..unlearning.data import Data, Samples, Source
from ..unlearning.recipes import Train, trained
from ..unlearning.several import named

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

    def retrained(self, retain: Source) -> list[Tensors]:
        """The weights of models that are trained on all of the retain data."""
        data = retain.whole()
        key = fingerprint(self.train, data)
        jobs = {f"{key}-{seed}": (self.train, data, seed) for seed in range(self.seeds)}
        return self.cached(_weights, jobs, "Retraining")

    def cached(
        self, make: Callable[[Any], Tensors], jobs: dict[str, Any], label: str
    ) -> list[Tensors]:
        """Each named job's tensors: from an earlier run, or else made now and kept."""
        paths = {name: self.cache and self.cache / f"{name}.safetensors" for name in jobs}
        found = {n: safetensors.torch.load_file(p) for n, p in paths.items() if p and p.exists()}
        missing = [name for name in jobs if name not in found]
        made = track(elsewhere(make, (jobs[name] for name in missing)), label, len(missing))
        for name, tensors in zip(missing, made, strict=True):
            found[name] = {key: v.detach().cpu().contiguous().clone() for key, v in tensors.items()}
            if path := paths[name]:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                replace_file(path, safetensors.torch.save(found[name]))
        return [found[name] for name in jobs]


def _weights(job: tuple[Train, Samples, int]) -> Tensors:
    return trained(*job).cpu().state_dict()


def fingerprint(*inputs: Any) -> str:
    """Changes with data or weights, and with a function's name, settings, closure or file."""
    digest = hashlib.sha256()
    for item in inputs:
        if isinstance(item, Samples):
            for tensor in (*named(item.x).values(), item.y):
                digest.update(f"{tensor.shape}".encode() + tensor.contiguous().numpy().tobytes())
        elif isinstance(item, nn.Module):
            digest.update(
                fingerprint(repr(item), *dict.fromkeys(map(type, item.modules()))).encode()
            )
            for values in item.state_dict().values():
                digest.update(values.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
        elif inspect.isclass(item):
            file = Path(getattr(sys.modules.get(item.__module__), "__file__", None) or "")
            digest.update(file.read_bytes() if file.is_file() else repr(item).encode())
        elif inspect.isfunction(item):
            file = Path(item.__code__.co_filename)
            closure = [cell.cell_contents for cell in item.__closure__ or ()]
            digest.update(repr((item.__qualname__, item.__defaults__, closure)).encode())
            digest.update(file.read_bytes() if file.is_file() else repr(item.__code__).encode())
        else:
            digest.update(repr(item).encode())
    return digest.hexdigest()[:32]
