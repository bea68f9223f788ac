"""Certified noisy fine-tuning with clipping (Koloskova et al., 2025)."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

import torch
from torch.nn.modules.batchnorm import _NormBase

from ...circuits.errors import InputError
from . import state
from .loop import Guarantee, Run, Training
from .privacy import certified, contracted_rho, noise, rho_for


@dataclass(frozen=True)
class NoisyFineTuning(Training):
    """Clip the model, take noisy clipped steps on the retain data, and then train on it plainly.

    The noise must leave a model that can still be trained, so `spread` fixes it, and the two
    clipping radii are as large as epsilon then allows.
    """

    name: ClassVar[str] = "noisy"
    for_text: ClassVar[bool] = True
    wraps: ClassVar[bool] = False

    epsilon: float = 1.0
    delta: float = 1e-5
    spread: float = 0.05  # the standard deviation of all the noise on a weight
    noisy_steps: int = 10
    decay: float = 0.05  # of the weights, in each noisy step

    def apply(self, run: Run) -> Guarantee:
        """The plain training that follows the noise cannot weaken the bound."""
        if not (0 < self.decay < 1 and self.spread > 0 and self.noisy_steps > 0):
            raise InputError("decay must be between 0 and 1, and spread and noisy_steps above 0")
        _check_no_statistics(run)
        state.check_apart(run.forget, run.retain)
        q, count = 1 - self.decay, self.noisy_steps
        sigma = self.spread * math.sqrt((1 - q**2) / (1 - q ** (2 * count)))
        distance = self.spread * math.sqrt(2 * rho_for(self.epsilon, self.delta))
        # Half of the distance is the models' at the start, and half is what the steps may add.
        radius, stride = distance / (4 * q**count), distance * self.decay / (4 * (1 - q**count))

        weights = [weight.requires_grad_(True) for weight in run.weights]
        x = _clipped(torch.cat([w.detach().flatten() for w in weights]).cpu().double(), radius)
        for batch in islice(self.endless(run, run.retain), count):
            _assign(x, weights)
            with torch.enable_grad():
                found = torch.autograd.grad(run.loss(batch), weights, materialize_grads=True)
            step = _clipped(torch.cat([g.flatten() for g in found]).cpu().double(), stride)
            x = q * x - step + sigma * noise(x.shape, seeded=run.seeded)
        _assign(x, weights)
        self.descend(run, self.steps(run))

        apart = 2 * radius * q**count + 2 * stride * (1 - q**count) / self.decay
        reference = "the same procedure run on a model that never saw the forget data"
        rho = contracted_rho(apart, q, count, sigma)
        return certified(rho, self.delta, seeded=run.seeded, reference=reference)


def _check_no_statistics(run: Run) -> None:
    """Noise reaches the parameters alone."""
    saved = run.model.model.state_dict().keys()
    for name, values in run.model.model.named_buffers():
        if name in saved and values.is_floating_point():
            owner = dict(run.model.model.named_modules()).get(name.rpartition(".")[0])
            advice = "use GroupNorm or LayerNorm" if isinstance(owner, _NormBase) else "remove it"
            raise InputError(
                f"no bound would hold: {name} is no parameter, so it would keep what it has from "
                f"the forget data; {advice}, or choose another method"
            )


def _clipped(vector: torch.Tensor, radius: float) -> torch.Tensor:
    return vector * (radius / vector.norm().clamp(min=radius))


def _assign(vector: torch.Tensor, weights: list[torch.Tensor]) -> None:
    for weight, part in zip(weights, vector.split([w.numel() for w in weights]), strict=True):
        weight.data.copy_(part.view(weight.shape))
