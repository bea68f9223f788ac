"""Fine-tuning on other data alone, which undoes an edit that only pushed the records aside.

The attacker needs no forgotten record, and an honest user may do the same by accident. The other
data is the retain data, so every holdout record stays unseen and can judge the result.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ..circuits.progress import track
from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from .case import Case
from .findings import Result
from .standard import judge_accuracy

_BATCH, _LEAST_STEPS, _MOST_STEPS = 64, 4, 40
_RATE = 0.01  # of each tensor's typical weight


def fine_tuning(case: Case) -> Result:
    """Fine-tune each model on retain data, and see whether the forget records come back."""
    steps = case.affordable(3 * _BATCH, _LEAST_STEPS, _MOST_STEPS)
    batches = retain_batches(case, _BATCH, steps)
    result = judge_accuracy(case, lambda model: fine_tuned(model, batches))
    return replace(result, details=result.details | {"steps": steps})


def retain_batches(case: Case, size: int, steps: int) -> list[Samples]:
    """One batch for each step, going round the retain data as often as that takes."""
    rows = torch.arange(size * steps) % len(case.retain)
    return case.retain[rows].batches(size)


def fine_tuned(original: Classifier, batches: Sequence[Samples]) -> Classifier:
    """A copy of the model after one step of Adam on each batch, with every weight free."""
    model = original.copy()
    weights = [weight.requires_grad_(True) for weight in model.model.parameters()]
    rates = [_RATE * float(weight.detach().square().mean().sqrt()) for weight in weights]
    optimizer = torch.optim.Adam(
        [{"params": weight, "lr": rate} for weight, rate in zip(weights, rates, strict=True)]
    )
    for batch in track(batches, "Fine-tuning, steps", len(batches)):
        optimizer.zero_grad()
        for piece in batch.batches(model.batch_size):
            with torch.enable_grad():
                model.judged(piece).losses.sum().backward()
        optimizer.step()
    return model
