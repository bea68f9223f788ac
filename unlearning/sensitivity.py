"""Measures, at enrollment, the statistics from which the guard of `unlearn` estimates harm."""

from collections.abc import Sequence

import numpy as np
import torch

from ..circuits.errors import InputError
from ..circuits.progress import log, track
from ..prover.sensitivity import Sensitivity
from .classifier import Classifier
from .data import Samples
from .layers import Editable
from .user_code import brief

_MOST_FLOPS = 1e12  # for the whole measurement
_PASSES = 4  # a record costs about this many forward passes: two of them, and one backward
_MOST_RECORDS = 1024
_MOST_GROUPS = 16  # a model with more classes has several in each group
_LEAST_GROUP = 16  # records; the statistics of fewer would come close to describing one of them
_MOST_GROUP = 64  # records that a group's gradient is averaged over
_RANK = 4
_QUANTILES = 8


def measure_sensitivity(
    classifier: Classifier, editables: Sequence[Editable], samples: Samples
) -> Sensitivity | None:
    """The statistics on these calibration records, which need no labels.

    Returns None for a language model, for a model without gradients, and where the records, or as
    many of them as a few seconds allow, do not fill two groups that hold most of the predictions.
    """
    count = min(len(samples), _MOST_RECORDS, int(_MOST_FLOPS / (_PASSES * classifier.flops)))
    if classifier.causal or count < 2 * _LEAST_GROUP:
        return None
    samples = samples[:count]
    best = _class_scores(classifier.logits(samples, "Reading predictions")).topk(2)
    predicted = Samples(samples.x, best.indices[:, 0])
    margins = best.values[:, 0] - best.values[:, 1]

    numbers = predicted.y % _MOST_GROUPS
    groups = [torch.where(numbers == number)[0] for number in range(_MOST_GROUPS)]
    groups = [members for members in groups if len(members) >= _LEAST_GROUP]
    sizes = np.array([len(members) for members in groups])
    if len(groups) < 2 or 2 * sizes.sum() < count:
        return None

    factors = []
    for members in track(groups, "Measuring sensitivity, classes", len(groups)):
        try:
            gradients = _mean_gradients(classifier, editables, predicted[members[:_MOST_GROUP]])
        except (RuntimeError, InputError) as error:  # such a model can still be enrolled
            log.info("The model gives no gradients, so the guard is coarser (%s)", brief(error))
            return None
        if not all(gradient.isfinite().all() for gradient in gradients):
            return None
        factors.append([_low_rank(gradient) for gradient in gradients])
    by_tensor = list(zip(*factors, strict=True))
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    return Sensitivity(
        sizes=sizes,
        margins=np.stack([np.quantile(margins[members].numpy(), levels) for members in groups]),
        left=[np.stack([left for left, _ in pairs]) for pairs in by_tensor],
        right=[np.stack([right for _, right in pairs]) for pairs in by_tensor],
    )


def _class_scores(logits: torch.Tensor) -> torch.Tensor:
    """A score for each class. A model with one output decides by its sign."""
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


def _mean_gradients(
    classifier: Classifier, editables: Sequence[Editable], predicted: Samples
) -> list[torch.Tensor]:
    """The mean gradient, at each weight, of the log-odds of the classes in `predicted.y`."""
    weights = [editable.weight.requires_grad_(True) for editable in editables]
    means = [torch.zeros_like(weight) for weight in weights]
    try:
        for batch in predicted.batches(max(classifier.batch_size // _PASSES, 1)):
            with torch.enable_grad():
                scores = _class_scores(classifier.scores(batch.x))
                own = batch.y.to(scores.device)[:, None]
                others = scores.scatter(1, own, -torch.inf).logsumexp(dim=1)
                total = (scores.gather(1, own)[:, 0] - others).sum()
            gradients = torch.autograd.grad(total, weights)
            for mean, gradient in zip(means, gradients, strict=True):
                mean += gradient / len(predicted)
    finally:
        for weight in weights:
            weight.requires_grad_(False)
    return [mean.cpu() for mean in means]


def _low_rank(gradient: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Two factors, rank x rows and rank x columns, that hold a gradient's strongest directions."""
    matrix = gradient.flatten(1)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        left, values, right = torch.svd_lowrank(matrix, q=min(3 * _RANK, *matrix.shape))
    return (left * values).T[:_RANK].numpy(), right.T[:_RANK].numpy()
