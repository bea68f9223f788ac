"""Heuristics that fine-tune the model. Most defaults are those of their authors' code."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import nn

from ..data import Samples
from .loop import Method, Run, Step
from .starting import untrained
from .subspaces import Subspaces


@dataclass(frozen=True)
class FineTuning(Method):
    """Train on the retain data, and hope that the rest fades."""

    name: ClassVar[str] = "fine-tune"
    for_text: ClassVar[bool] = True

    def steps(self, run: Run) -> Iterator[Step]:
        """Cross-entropy."""
        for _ in self.each_epoch(run):
            yield from map(run.loss, self.batches(run, run.retain))


@dataclass(frozen=True)
class GradientAscent(Method):
    """Raise the loss on the forget data."""

    name: ClassVar[str] = "ascent"
    for_text: ClassVar[bool] = True

    def steps(self, run: Run) -> Iterator[Step]:
        """Minus the cross-entropy."""
        for _ in self.each_epoch(run):
            yield from (-run.loss(batch) for batch in self.batches(run, run.forget))


@dataclass(frozen=True)
class NegGradPlus(Method):
    """Descend on the retain data while ascending on the forget data (Kurmanji et al., 2023)."""

    name: ClassVar[str] = "ngp"
    for_text: ClassVar[bool] = True

    alpha: float = 0.95

    def steps(self, run: Run) -> Iterator[Step]:
        """alpha CE(retain) - (1 - alpha) CE(forget)."""
        forget = self.endless(run, run.forget)
        for _ in self.each_epoch(run):
            for batch in self.batches(run, run.retain):
                yield self.alpha * run.loss(batch) - (1 - self.alpha) * run.loss(next(forget))


@dataclass(frozen=True)
class Scrub(Method):
    """Part from the original on the forget data, and follow it on the rest (Kurmanji et al.)."""

    name: ClassVar[str] = "scrub"

    lr: float = 5e-4
    epochs: int = 3
    ascent_epochs: int = 2
    temperature: float = 4.0
    forget_batch_size: int = 16

    def steps(self, run: Run) -> Iterator[Step]:
        """Passes over the two data sets in turn."""

        def distance(batch: Samples) -> torch.Tensor:
            pair = (run.log_probabilities(batch, m, self.temperature) for m in (run.original, None))
            return _divergence(*pair) * self.temperature**2

        smaller = replace(self, batch_size=self.forget_batch_size)
        for epoch in self.each_epoch(run):
            if epoch < self.ascent_epochs:
                yield from (-distance(batch) for batch in smaller.batches(run, run.forget))
            for batch in self.batches(run, run.retain):
                yield 0.99 * run.loss(batch) + 0.001 * distance(batch)


@dataclass(frozen=True)
class ProjectedGradients(Method):
    """PGU: unlearn in directions that the retain data does not use (Hoang et al., 2024)."""

    name: ClassVar[str] = "pgu"

    epochs: int = 20
    energy: float = 0.95

    def steps(self, run: Run) -> Iterator[Step]:
        """Lower the true class's probability, and raise the entropy."""
        subspaces = Subspaces(run.model, run.retain, self.energy)

        def steer() -> None:
            free = [subspaces.off(k, weight.grad) for k, weight in enumerate(subspaces.weights)]
            run.model.model.zero_grad()
            for weight, gradient in zip(subspaces.weights, free, strict=True):
                weight.grad = gradient

        for _ in self.each_epoch(run):
            for batch in self.batches(run, run.forget):
                logs = run.log_probabilities(batch)
                true = logs.gather(1, batch.y[:, None]).exp()
                entropy = -(logs.exp() * logs).sum(dim=1)
                yield -(1.05 - true).log().mean() - 0.2 * entropy.mean(), steer


@dataclass(frozen=True)
class Saliency(Method):
    """SalUn: random labels, on the weights that matter most to the forget data (Fan et al.)."""

    name: ClassVar[str] = "salun"
    recovers: ClassVar[bool] = True

    lr: float = 0.013
    epochs: int = 10
    share: float = 0.5

    def steps(self, run: Run) -> Iterator[Step]:
        """The forget data, relabelled for each epoch, is mixed into the retain data."""
        sizes = [g.abs() for g in _summed(run, self.batches(run, run.forget), lambda g: g)]
        flat = torch.cat([size.flatten() for size in sizes])
        least = flat.kthvalue(max(round(len(flat) * (1 - self.share)), 1)).values
        steer = _masking(run, [size >= least for size in sizes])
        for _ in self.each_epoch(run):
            labels = torch.randint(run.model.classes, run.forget.y.shape)
            mixed = Samples.joined([Samples(run.forget.x, labels), run.retain])
            yield from ((run.loss(batch), steer) for batch in self.batches(run, mixed))


@dataclass(frozen=True)
class SaliencyForgetting(Method):
    """SRF-ON, taken to be SFR-on (Huang et al., 2024): ascend where forgetting weighs more."""

    name: ClassVar[str] = "srf-on"
    for_text: ClassVar[bool] = True

    every: int = 5
    push: float = 10.0  # the weight of the forget loss

    def steps(self, run: Run) -> Iterator[Step]:
        """Records whose loss is high already count for less."""
        fishers = (
            _summed(run, self.batches(run, d), torch.square) for d in (run.forget, run.retain)
        )
        steer = _masking(run, [f >= r for f, r in zip(*fishers, strict=True)])
        forget, taken = self.endless(run, run.forget), 0
        for _ in self.each_epoch(run):
            for batch in self.batches(run, run.retain):
                if taken % self.every == 0:
                    losses = run.model.judged(next(forget)).losses
                    shares = (losses.detach() + 1e-12) ** -0.5
                    yield -self.push * (losses @ shares) / shares.sum(), steer
                yield run.loss(batch)
                taken += 1


@dataclass(frozen=True)
class BadTeacher(Method):
    """Imitate an untrained network on the forget data (Chundawat et al., 2023)."""

    name: ClassVar[str] = "bad-teacher"

    lr: float = 1e-4
    epochs: int = 1
    share: float = 0.3  # of the retain data

    def optimizer(self, weights: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        """Adam."""
        return torch.optim.Adam(weights, self.lr)

    def steps(self, run: Run) -> Iterator[Step]:
        """The label says which teacher a record has."""
        kept = run.retain[torch.randperm(len(run.retain))[: round(self.share * len(run.retain))]]
        gone = torch.arange(len(run.forget) + len(kept)) < len(run.forget)
        mixed, bad = (
            Samples(torch.cat([run.forget.x, kept.x]), gone),
            untrained(run.original, whole=False),
        )
        for _ in self.each_epoch(run):
            for batch in self.batches(run, mixed):
                teachers = [run.log_probabilities(batch, model) for model in (bad, run.original)]
                target = torch.where(batch.y[:, None], *teachers)
                yield _divergence(target, run.log_probabilities(batch))


def _divergence(teacher: torch.Tensor, student: torch.Tensor) -> torch.Tensor:
    return nn.functional.kl_div(student, teacher, reduction="batchmean", log_target=True)


def _summed(
    run: Run, batches: Iterable[Samples], function: Callable[[torch.Tensor], torch.Tensor]
) -> list[torch.Tensor]:
    """The mean, over batches, of a function of each weight's gradient."""
    sums, count = [torch.zeros_like(weight) for weight in run.weights], 0
    for batch in batches:
        found = torch.autograd.grad(run.loss(batch), run.weights, materialize_grads=True)
        sums, count = [s + function(g) for s, g in zip(sums, found, strict=True)], count + 1
    return [total / count for total in sums]


def _masking(run: Run, masks: list[torch.Tensor]) -> Callable[[], None]:
    def steer() -> None:
        for weight, mask in zip(run.weights, masks, strict=True):
            if weight.grad is not None:
                weight.grad *= mask

    return steer
