"""Forgetting by a penalty on mutual information (Xu and Strohmer, 2025)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn

from ...circuits.errors import InputError
from ..data import Samples
from ..margins import Margins
from .loop import Method, Run, Step

_Draw = Callable[[int], Samples]

_BINS = 8
_MARGINS_WEIGHT = 2  # so that one gamma suits both estimators
_BANDWIDTHS = (0.25, 1.0)  # of a kernel, as shares of the mean squared distance


@dataclass(frozen=True)
class Marginal(Method):
    """CE(retain) + gamma I(output; Z), where Z says whether the forget data is in the sample.

    The authors' estimator, "classes", sees only how often each class is predicted. It misses a
    forget set that is like the retain data, and overshoots on one that is not. "margins" sees how
    sure the model is of each record's own class, with unseen records standing in where the forget
    data is out. So it sees memorised records, and ends at the level of records never seen.
    """

    name: ClassVar[str] = "marginal"
    anneals: ClassVar[bool] = True

    lr: float = 3e-4
    batch_size: int = 128
    gamma: float = 4.0
    estimator: str = "margins"

    def optimizer(self, weights: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        """Adam."""
        return torch.optim.Adam(weights, self.lr)

    def steps(self, run: Run) -> Iterator[Step]:
        """The retain data keeps the model useful."""
        if self.estimator not in ("margins", "classes"):
            raise InputError("the estimator is margins or classes")
        forget, share = (
            self.endless(run, run.forget),
            len(run.forget) / (len(run.forget) + len(run.retain)),
        )
        unseen = kept = None
        if self.estimator == "margins":
            unseen, kept = (_alike(run, data) for data in (run.holdout, run.retain))
            if unseen is None:
                raise InputError(
                    "marginal needs --holdout records of the forget data's classes, or "
                    "--set estimator=classes"
                )
        for _ in self.each_epoch(run):
            for batch in self.batches(run, run.retain):
                if unseen is None:
                    alone, added = (
                        run.log_probabilities(b).exp().mean(dim=0) for b in (batch, next(forget))
                    )
                    found = information(torch.stack([alone, (1 - share) * alone + share * added]))
                else:
                    found = _MARGINS_WEIGHT * _margins(run, next(forget), unseen, kept)
                yield run.loss(batch) + self.gamma * found


def information(histograms: torch.Tensor) -> torch.Tensor:
    """In nats, between a uniform choice of one row and a draw from that row."""
    histograms = histograms + 1e-9
    return (histograms * (histograms / histograms.mean(dim=0)).log()).sum(dim=1).mean()


def _alike(run: Run, data: Samples | None) -> _Draw | None:
    """Draws records whose classes are mixed as the forget data's, if the data has enough such."""
    if data is None:
        return None
    wanted, found = (d.y.bincount(minlength=run.model.classes) for d in (run.forget, data))
    if (shares := (wanted / found)[data.y]).sum() < len(run.forget) / 2:
        return None
    ends = shares.double().cumsum(dim=0)
    return lambda count: data[torch.searchsorted(ends, torch.rand(count).double() * ends[-1])]


def _margins(run: Run, forget: Samples, unseen: _Draw, kept: _Draw | None) -> torch.Tensor:
    """Over soft bins of the true class's log-odds.

    The holdout data is never trained on, so retain records of the same rank lend it their
    gradients. With none, the unseen records would sink along with the forgotten ones.
    """
    with torch.no_grad():
        others = run.model.judged(unseen(2 * len(forget))).log_odds.sort().values
    edges = others.quantile(torch.linspace(0, 1, _BINS + 1)[1:-1])
    width = (edges[-1] - edges[0]) / _BINS + 1e-3
    if kept is not None:
        lent = run.model.judged(kept(len(forget))).log_odds.sort().values.repeat_interleave(2)
        others = others + lent - lent.detach()

    def histogram(log_odds: torch.Tensor) -> torch.Tensor:
        below = ((edges - log_odds[:, None]) / width).sigmoid().mean(dim=0)
        return below.diff(prepend=below.new_zeros(1), append=below.new_ones(1))

    return information(
        torch.stack([histogram(others), histogram(run.model.judged(forget).log_odds)])
    )


@dataclass(frozen=True)
class FeaturePenalty(Method):
    """CE + gamma I(output; attribute), with I from a kernel estimate over the whole output."""

    name: ClassVar[str] = "feature-penalty"
    of_attribute: ClassVar[bool] = True
    anneals: ClassVar[bool] = True

    lr: float = 1e-3
    epochs: int = 10
    batch_size: int = 256
    gamma: float = 20.0

    def optimizer(self, weights: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        """Adam."""
        return torch.optim.Adam(weights, self.lr)

    def steps(self, run: Run) -> Iterator[Step]:
        """All of the data stays."""
        assert run.attribute is not None
        for _ in self.each_epoch(run):
            for rows in self.rows(run, len(run.retain)):
                logits, batch = run.model(run.retain.x[rows]), run.retain[rows]
                found = kernel_information(logits, run.attribute[rows])
                yield Margins.of(logits, batch.y).losses.mean() + self.gamma * found


def kernel_information(outputs: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
    """How far each output's neighbours differ, in their groups, from the batch as a whole.

    The outputs are whitened first, so that a group cannot hide in a direction of little variance.
    """
    centred, members = (
        outputs - outputs.mean(dim=0),
        nn.functional.one_hot(groups).to(outputs.dtype),
    )
    covariance = centred.T @ centred / len(centred)
    ridge = (1e-6 * covariance.trace().detach() + 1e-12) * torch.eye(len(covariance))
    white = torch.linalg.solve_triangular(
        torch.linalg.cholesky(covariance + ridge), centred.T, upper=False
    ).T
    lengths = white.square().sum(dim=1)
    distances = lengths + lengths[:, None] - 2 * white @ white.T
    prior, total = members.mean(dim=0) + 1e-9, outputs.new_zeros(())
    for bandwidth in _BANDWIDTHS:
        posterior = (-distances / (2 * bandwidth * white.shape[1])).softmax(dim=1) @ members + 1e-9
        total = total + (posterior * (posterior / prior).log()).sum(dim=1).mean()
    return total
