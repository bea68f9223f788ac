"""How well a model does on each record: a labelled input, or a passage of text."""

from dataclasses import dataclass

import torch
from torch import nn

from ..circuits.errors import InputError
from .data import Samples
from .texts import PADDING


def class_scores(logits: torch.Tensor) -> torch.Tensor:
    """A score for each class. A binary model's one score is the second class's log-odds."""
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


@dataclass(frozen=True)
class Margins:
    """For each record: the true class's log-odds, whether the model is right, and its loss.

    For a passage, each is the mean over its tokens.
    """

    log_odds: torch.Tensor
    right: torch.Tensor
    losses: torch.Tensor

    @staticmethod
    def of(logits: torch.Tensor, labels: torch.Tensor) -> "Margins":
        """From a row of scores and a label for each record."""
        logits = class_scores(logits)
        if int(labels.max()) >= logits.shape[1]:
            raise InputError(
                f"the data has the label {int(labels.max())}, but the model's classes are "
                f"0 to {logits.shape[1] - 1}; check the labels"
            )
        true = labels.to(logits.device)[:, None]
        others = logits.scatter(1, true, -torch.inf).logsumexp(dim=1)
        log_odds, right = (
            (logits.gather(1, true)[:, 0] - others).cpu(),
            logits.argmax(dim=1).cpu() == labels,
        )
        return Margins(log_odds, right, nn.functional.softplus(-log_odds))

    @staticmethod
    def of_tokens(logits: torch.Tensor, tokens: torch.Tensor) -> tuple["Margins", torch.Tensor]:
        """Passages x tokens, for each token but the first, and which of those are no padding."""
        following = tokens[:, : logits.shape[1]].roll(-1, dims=1)
        flat = Margins.of(logits.flatten(0, 1), following.flatten().clamp(min=0))
        shaped = (values.view(following.shape)[:, :-1] for values in vars(flat).values())
        return Margins(*shaped), following[:, :-1] != PADDING

    @staticmethod
    def on(logits: torch.Tensor, batch: Samples) -> "Margins":
        """From a classifier's or a language model's output."""
        if logits.ndim == 2:
            return Margins.of(logits, batch.y)
        each, real = Margins.of_tokens(logits, batch.x)
        counts = real.sum(dim=1).clamp(min=1)
        return Margins(*((values * real).sum(dim=1) / counts for values in vars(each).values()))

    @staticmethod
    def joined(parts: "list[Margins]") -> "Margins":
        """One after another."""
        return Margins(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def accuracy(self) -> float:
        """The share that the model gets right."""
        return float(self.right.double().mean())
