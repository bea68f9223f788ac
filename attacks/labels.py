"""What a check needs of its records' labels: that they are classes, and alike in each set."""

import math

import torch

from ..circuits.errors import InputError
from ..unlearning.data import Samples


def need_classes(samples: Samples) -> None:
    """Refuse regression targets, since every attack scores the log-odds of a record's class."""
    if samples.y.is_floating_point():
        raise InputError(
            "the labels are regression targets, and these checks can judge only classifiers and "
            "language models"
        )


def matched_rows(labels: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Choose rows of `labels` that have the classes of `like`, as nearly in proportion as can be.

    Records that are compared must share their classes, or a hard class would look like a leak.
    """
    wanted = {int(label): int((like == label).sum()) for label in like.unique()}
    rows = {label: (labels == label).nonzero()[:, 0] for label in wanted}
    ratio = max(min(len(rows[label]) / count for label, count in wanted.items()), 1)
    chosen = torch.cat([rows[label][: math.ceil(ratio * count)] for label, count in wanted.items()])
    return chosen.sort().values
