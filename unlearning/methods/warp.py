"""WARP (Maheri et al., 2026): moves that hide an unlearning step, and keep the retain outputs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..data import Samples
from .loop import Run
from .subspaces import Subspaces

_RECORDS, _PIECES = 64, 4


@dataclass(frozen=True)
class Warp:
    """Wraps a method that uses the training loop. These settings are ours, not the paper's."""

    every: int = 25  # steps of the method; one more teleport follows the last
    size: float = 0.02  # of a teleport, as a share of the weights' norm
    beta: float = 1.0
    energy: float = 0.99
    level: bool = True  # whether the forget data's log-odds stay as they are; the paper's may rise

    @contextmanager
    def around(self, run: Run) -> Iterator[None]:
        """Teleport while a method runs."""
        subspaces, taken = Subspaces(run.model, run.retain, self.energy), count(1)

        def after_step() -> None:
            if next(taken) % self.every == 0:
                self.teleport(run, subspaces)

        run.after_step = after_step
        yield
        self.teleport(run, subspaces)

    def teleport(self, run: Run, subspaces: Subspaces) -> None:
        """Descend `sum |grad forget loss|^2 - beta |theta - theta_org|^2`, off the retain span.

        The step is shortened until that objective falls, and dropped if it never does.
        """
        weights = [weight.requires_grad_(True) for weight in subspaces.weights]
        pairs = zip(run.weights, run.original.model.parameters(), strict=True)
        origins = {id(weight): origin for weight, origin in pairs}
        sample = run.forget[
            torch.randperm(len(run.forget))[: min(_RECORDS, _PIECES * run.model.batch_size)]
        ]
        pieces = sample.batches(-(-len(sample) // _PIECES))

        def terms(*, graph: bool) -> Iterator[torch.Tensor]:
            yield from (gradient_energy(run, piece, weights, graph=graph) for piece in pieces)
            yield -self.beta * _squared([weight - origins[id(weight)] for weight in weights])

        slopes, start = [torch.zeros_like(weight) for weight in weights], 0.0
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):  # others have no second derivative
            for term in terms(graph=True):
                found = torch.autograd.grad(term, weights, materialize_grads=True)
                slopes = [total + part for total, part in zip(slopes, found, strict=True)]
                start += float(term.detach())
            steps = [subspaces.off(k, slope) for k, slope in enumerate(slopes)]
            steps = _level(run, subspaces, sample, steps) if self.level else steps
            before = [weight.detach().clone() for weight in weights]
            scale = self.size * float(_squared(before) / (_squared(steps) + 1e-30)) ** 0.5
            for share in (1, 1 / 4, 1 / 16, 0):
                for weight, old, step in zip(weights, before, steps, strict=True):
                    weight.data.copy_(old - share * scale * step)
                if not share or sum(float(term.detach()) for term in terms(graph=False)) < start:
                    return


def _level(
    run: Run, subspaces: Subspaces, sample: Samples, steps: list[torch.Tensor]
) -> list[torch.Tensor]:
    """The steps, less the part that would change the forget log-odds.

    The easiest way to shrink a record's gradient is to learn it again, which would undo the method.
    """
    rises = [torch.zeros_like(step) for step in steps]
    for batch in sample.batches(run.model.batch_size):
        total = run.model.judged(batch).log_odds.sum()
        found = torch.autograd.grad(total, subspaces.weights, materialize_grads=True)
        rises = [rise + part for rise, part in zip(rises, found, strict=True)]
    pairs = [(step, subspaces.off(k, rises[k])) for k, step in enumerate(steps)]
    along = sum((step * rise).sum() for step, rise in pairs) / (
        _squared([r for _, r in pairs]) + 1e-30
    )
    return [step - along * rise for step, rise in pairs]


def gradient_energy(
    run: Run, piece: Samples, weights: list[torch.Tensor], *, graph: bool = False
) -> torch.Tensor:
    """The sum of the records' squared gradients, as random signs estimate it."""
    losses = run.model.judged(piece).losses
    signs = (
        torch.randint(2, losses.shape, generator=torch.Generator().manual_seed(len(piece))) * 2 - 1
    )
    total = (losses * signs).sum()
    return _squared(torch.autograd.grad(total, weights, create_graph=graph, materialize_grads=True))


def _squared(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack([tensor.square().sum() for tensor in tensors]).sum()
