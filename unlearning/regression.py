"""Models that predict numbers: how they are told from classifiers, and how well they do."""

from collections.abc import Mapping

import torch

from .data import Data, Source

_LOOKED_AT = 64  # records of each data set


def is_regression(outputs: int, data: Mapping[str, Data | None]) -> bool:
    """Whether the labels are numbers for a model with this many outputs to predict.

    They are if there is a number for each output, and they do not look like classes: two whole
    numbers, or rows of probabilities. The keys of `data` name it in errors.
    """
    given = {role: own for role, own in data.items() if own is not None}
    rows = [Source(own, role, numbers=True).sample(_LOOKED_AT).y for role, own in given.items()]
    if any(own.shape[1] != outputs for own in rows):
        return False
    labels = torch.cat(rows)
    if outputs > 1 and labels.min() >= 0 and (labels.sum(dim=1) - 1).abs().max() < 1e-3:
        return False
    values = labels.unique()
    return len(values) > 2 or not torch.equal(values, values.round())


def explained(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For each record, one less its squared error over the labels' variance. The mean is R²."""
    variance = float(labels.double().var(dim=0, correction=0).sum()) or 1.0
    return 1 - (outputs.double() - labels).square().sum(dim=1) / variance
