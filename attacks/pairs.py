"""For white-box attacks, which hold two models: the pairs to attack, and their gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from .case import Case
from .findings import CannotRun

_CONTROL_STEP = 0.02  # of the weights' norm
_MOST_WEIGHTS = 2**23

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Pair:
    """A model before and after, and the parameters that the attack looks at."""

    before: Classifier
    after: Classifier
    names: list[str]

    def weights(self, model: Classifier) -> list[torch.Tensor]:
        """One of the two models' parameters."""
        return [model.model.get_parameter(name) for name in self.names]

    def gradient(
        self, model: Classifier, loss: Callable[[], torch.Tensor], *, graph: bool = False
    ) -> torch.Tensor:
        """As one vector."""
        weights = [weight.requires_grad_(True) for weight in self.weights(model)]
        with torch.enable_grad():
            found = torch.autograd.grad(loss(), weights, create_graph=graph, materialize_grads=True)
            return torch.cat([part.flatten() for part in found]).cpu()

    def difference(self) -> torch.Tensor:
        """The parameters after, less those before."""
        pairs = zip(self.weights(self.after), self.weights(self.before), strict=True)
        return torch.cat([(new - old).detach().flatten() for new, old in pairs]).cpu()


def each_pair(
    case: Case, forget: Samples, run: Callable[[Pair], _Result]
) -> tuple[_Result, _Result, list[_Result]]:
    """On the real pair, and on controls.

    The control that must leak is the original with one step of gradient ascent on `forget`. The
    others pair the original with a retrained model. Even those may leak, since the original does.
    """
    names, before = _changed(case), case.original.copy()
    alike = [m for m in case.retrained if set(names) <= dict(m.model.named_parameters()).keys()]
    real, *others = (Pair(before, m.copy(), names) for m in (case.after, *alike))
    return run(real), run(_ascended(case, real, forget)), [run(pair) for pair in others]


def _changed(case: Case) -> list[str]:
    """The parameters that changed: all of them, or in a large model those that changed most."""
    old, new = (dict(model.model.named_parameters()) for model in (case.original, case.after))
    if {name: w.shape for name, w in old.items()} != {name: w.shape for name, w in new.items()}:
        raise CannotRun("the two models have different parameters")
    change = {name: float((new[name] - w).norm() / (w.norm() + 1e-12)) for name, w in old.items()}
    names, size = [], 0
    for name in sorted(
        (n for n in change if change[n] > 1e-5), key=change.__getitem__, reverse=True
    ):
        if not names or (size + old[name].numel()) <= _MOST_WEIGHTS:
            names, size = [*names, name], size + old[name].numel()
    if not names:
        raise CannotRun("the two models have the same weights, so there is no difference to attack")
    return names


def _ascended(case: Case, real: Pair, forget: Samples) -> Pair:
    model = real.before
    slope = torch.zeros_like(real.difference())
    for batch in model.batches(forget, "Making the control"):
        slope += real.gradient(model, lambda b=batch: model.judged(b).log_odds.sum())
    pair = Pair(model, case.original.copy(), real.names)
    flat = torch.cat([weight.flatten() for weight in pair.weights(pair.after)])
    step = _CONTROL_STEP * float(flat.norm()) * slope / (slope.norm() + 1e-30)
    for weight, part in zip(
        weights := pair.weights(pair.after), step.split([w.numel() for w in weights]), strict=True
    ):
        weight.sub_(part.view(weight.shape).to(weight.device))
    return pair
