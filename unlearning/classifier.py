"""A private copy of a user's model, run in evaluation mode from inputs to logits."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ..circuits.errors import InputError
from ..circuits.progress import track
from .data import Samples
from .user_code import brief

_BATCH_FLOPS = 2e11
_MOST_BATCH = 256


class Logits(nn.Module):
    """Takes the logits out of whatever a model returns."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Batch x classes."""
        output: Any = self.model(x)
        if isinstance(output, Mapping):
            return output["logits"]
        return output[0] if isinstance(output, (tuple, list)) else output


class Classifier:
    """Checks a model against an example of its input, and runs it in batches."""

    def __init__(self, model: nn.Module, example: torch.Tensor) -> None:
        for name, values in model.state_dict().items():
            if torch.is_tensor(values) and values.is_floating_point() and values.isnan().any():
                raise InputError(f"{name} holds NaN; check the model's training")
        self.model = copy.deepcopy(model).cpu().float().requires_grad_(False)
        self.net = Logits(self.model).eval()
        self.example = example[:1]
        self.ran: list[nn.Module] = []  # in the order in which they finish
        modules = self.model.modules()
        hooks = [m.register_forward_hook(lambda m, *_: self.ran.append(m)) for m in modules]
        with FlopCounterMode(display=False) as counter:
            self.classes = max(self(self.example).shape[1], 2)  # one score decides between two
        for hook in hooks:
            hook.remove()
        self.flops = max(counter.get_total_flops(), 1)  # for one input
        self.batch_size = int(min(max(_BATCH_FLOPS / self.flops, 2), _MOST_BATCH))

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        """The logits of one batch."""
        try:
            logits = self.net(x)
        except Exception as error:
            given = f"{str(x.dtype).removeprefix('torch.')} inputs of shape {tuple(x.shape[1:])}"
            raise InputError(
                f"the model cannot run on {given}; check the data, or give --preprocess "
                f"({brief(error)})"
            ) from error
        if not torch.is_tensor(logits) or logits.ndim != 2 or len(logits) != len(x):
            raise InputError("the model must return a row of class scores for each input")
        if not logits.isfinite().all():
            raise InputError("the model returns NaN or infinite scores; check its weights")
        return logits

    def batches(self, samples: Samples, label: str) -> Iterator[Samples]:
        """The samples in batches that suit this model, with progress."""
        pieces = samples.batches(self.batch_size)
        return track(pieces, f"{label}, batches", len(pieces))

    @torch.no_grad()
    def logits(self, samples: Samples, label: str) -> torch.Tensor:
        """The logits of all samples."""
        return torch.cat([self(batch.x) for batch in self.batches(samples, label)])

    def margins(self, samples: Samples, label: str) -> "Margins":
        """How the model does on each sample."""
        with torch.no_grad():
            parts = [self.judged(batch) for batch in self.batches(samples, label)]
        return Margins(torch.cat([p.log_odds for p in parts]), torch.cat([p.right for p in parts]))

    def judged(self, batch: Samples) -> "Margins":
        """How the model does on one batch, with gradients."""
        return Margins.of(self(batch.x), batch.y)


def class_scores(logits: torch.Tensor) -> torch.Tensor:
    """A score for each class. A binary model's one score is the second class's log-odds."""
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


@dataclass(frozen=True)
class Margins:
    """For each record, the log-odds of the true class, and whether the model is right."""

    log_odds: torch.Tensor
    right: torch.Tensor

    @staticmethod
    def of(logits: torch.Tensor, labels: torch.Tensor) -> "Margins":
        """From a row of scores and a label for each record."""
        logits = class_scores(logits)
        if int(labels.max()) >= logits.shape[1]:
            raise InputError(
                f"the data has the label {int(labels.max())}, but the model's classes are "
                f"0 to {logits.shape[1] - 1}; check the labels"
            )
        true = nn.functional.one_hot(labels, logits.shape[1]).bool()
        others = logits.masked_fill(true, -torch.inf).logsumexp(dim=1)
        return Margins(logits[true] - others, logits.argmax(dim=1) == labels)

    @property
    def losses(self) -> torch.Tensor:
        """Each record's cross-entropy."""
        return nn.functional.softplus(-self.log_odds)

    @property
    def accuracy(self) -> float:
        """The share that the model gets right."""
        return float(self.right.double().mean())
