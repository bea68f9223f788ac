"""A cheap learner that stands for a model which never saw the forget data.

It is kernel ridge regression on other records' labels. A student of the model's own outputs would
inherit the model's memory of the forget data, so the learner sees only features from low layers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .classifier import Classifier
from .data import Samples
from .layers import Editable, choose, editable_layers
from .several import named
from .uses import CONVOLUTIONS

MOST_KNOWN = 2048  # fitting takes time with the cube of this

_TRIAL_RECORDS = 512  # the settings are chosen on this many
_LEAST_TRIAL_RECORDS = 30
_WIDTHS = (
    0.25,
    0.5,
    1.0,
    2.0,
    4.0,
    16.0,
)  # of the kernel, in mean squared distances between records
_RIDGES = (0.01, 0.1, 1.0)
_GRID_CELLS = 16  # an image's features are averaged over this many regions


@dataclass(frozen=True)
class Learner:
    """A fitted learner. Its outputs are logits for class labels, and else predictions."""

    known: torch.Tensor
    width: float
    coefficients: torch.Tensor
    offset: torch.Tensor
    left_out: torch.Tensor  # for each known record, the outputs of a learner fitted without it

    @staticmethod
    def fit(known: Samples, classes: int, others: Samples | None = None) -> "Learner":
        """Fit on records whose inputs are rows of features, with the settings that predict best.

        The settings are tried on `others`, if there are enough of both. That is safer than leaving
        one record out, since one person's records are often much alike. The fit then takes them
        too, after `known`, as far as there is room.
        """
        regression, trial = known.y.is_floating_point(), known[:_TRIAL_RECORDS]
        apart = others is not None and min(len(known), len(others)) >= _LEAST_TRIAL_RECORDS
        known = Samples.joined([known] if others is None else [known, others])[:MOST_KNOWN]
        check = others if apart else None
        trial = trial if apart else known[:_TRIAL_RECORDS]

        def wanted(labels: torch.Tensor) -> torch.Tensor:
            return labels if regression else nn.functional.one_hot(labels, classes).float()

        offset, judged = wanted(known.y).mean(dim=0), trial if check is None else check
        distances = torch.cdist(known.x, known.x).square()
        among, across = distances[: len(trial), : len(trial)], torch.cdist(judged.x, trial.x) ** 2

        def predicted(width: float, ridge: float) -> torch.Tensor:
            coefficients, residuals = _ridge(among, wanted(trial.y) - offset, width, ridge)
            if check is None:
                return wanted(trial.y) - residuals
            return (across / -width).exp() @ coefficients + offset

        typical = float(distances.mean()) or 1.0
        settings = [(width * typical, ridge) for width in _WIDTHS for ridge in _RIDGES]
        best = min(settings, key=lambda s: float((predicted(*s) - wanted(judged.y)).norm()))
        gain = 1.0 if regression else _sharpness(predicted(*best), judged.y)
        coefficients, residuals = _ridge(distances, wanted(known.y) - offset, *best)
        left_out = wanted(known.y) - residuals
        return Learner(known.x, best[0], gain * coefficients, gain * offset, gain * left_out)

    def __call__(self, features: torch.Tensor) -> torch.Tensor:
        """The outputs for records that it was not fitted on."""
        kernels = (
            (torch.cdist(part, self.known).square() / -self.width).exp()
            for part in features.split(MOST_KNOWN)
        )
        return torch.cat([kernel @ self.coefficients for kernel in kernels]) + self.offset

    def remoteness(self, features: torch.Tensor, *, itself: bool = False) -> torch.Tensor:
        """Each record's distance from the nearest known one, other than `itself` if it is known."""
        rank = min(1 + itself, len(self.known))
        distances = (torch.cdist(part, self.known) for part in features.split(MOST_KNOWN))
        return torch.cat([part.kthvalue(rank, dim=1).values for part in distances])


def _ridge(
    distances: torch.Tensor, wanted: torch.Tensor, width: float, ridge: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """The coefficients, and each record's residual when it is left out of the fit."""
    kernel = (distances / -width).exp()
    kernel.diagonal().add_(ridge)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    coefficients = inverse @ wanted
    return coefficients, coefficients / inverse.diagonal()[:, None]


def _sharpness(outputs: torch.Tensor, labels: torch.Tensor) -> float:
    """The factor that makes the outputs the best logits. Smoothing keeps it finite."""
    smoothing = 1 / (len(labels) + 1)

    def loss(factor: float) -> float:
        return float(
            nn.functional.cross_entropy(factor * outputs, labels, label_smoothing=smoothing)
        )

    return min(torch.logspace(-1, 1.7, 28).tolist(), key=loss)


def low_layer(classifier: Classifier, editables: Sequence[Editable]) -> Editable:
    """The layer whose inputs the learner takes: the deepest that can hardly know single records.

    That is the first editable layer. Layers that share their weights among positions memorise
    little while they are in the model's lower half, so the choice moves up past those.
    """
    layers = editable_layers(classifier)
    weights = [id(layer.weight) for layer in layers]
    index = min(weights.index(id(editable.weight)) for editable in editables)
    while (
        index < len(layers) // 2 and _input(classifier, layers[index], classifier.example).ndim > 2
    ):
        index += 1
    return layers[index]


def features_at(classifier: Classifier, layer: Editable, samples: Samples) -> torch.Tensor:
    """The layer's inputs, as a row for each record: averaged over tokens, or over regions."""
    rows = []
    for batch in classifier.batches(samples, "Reading features"):
        x = _input(classifier, layer, batch.x)
        if isinstance(layer.uses[0].layer, CONVOLUTIONS):
            axes = x.ndim - 2
            side = round(_GRID_CELLS ** (1 / axes))
            pool = getattr(nn.functional, f"adaptive_avg_pool{axes}d")
            x = pool(x, [min(side, size) for size in x.shape[2:]])
        else:
            x = _token_mean(x, len(batch), named(batch.x).get("attention_mask"))
        rows.append(x.reshape(len(batch), -1))
    return torch.cat(rows)


def learner_outputs(classifier: Classifier, known: Samples, asked: Samples) -> torch.Tensor:
    """The logits for `asked` of a learner that is fitted on the labels of `known` alone."""
    layer, known = low_layer(classifier, choose(classifier, [])), known[:MOST_KNOWN].shuffled()
    features = Samples(features_at(classifier, layer, known), known.y)
    learner = Learner.fit(features, classifier.classes)
    return learner(features_at(classifier, layer, asked))


def _token_mean(x: torch.Tensor, records: int, real: torch.Tensor | None) -> torch.Tensor:
    if x.ndim == 3 and len(x) != records == x.shape[1]:  # torch's attention puts the tokens first
        x = x.transpose(0, 1)
    x = x.reshape(records, -1, x.shape[-1])
    if real is None or real.shape != x.shape[:2]:
        return x.mean(dim=1)
    return (x * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True).clamp(min=1)


class _Reached(BaseException):
    """Ends a forward pass at the layer that is wanted, past any handler in the model."""


@torch.no_grad()
def _input(classifier: Classifier, layer: Editable, x: Any) -> torch.Tensor:
    def stop(_: object, args: Any, kwargs: Any) -> None:
        raise _Reached([*args, *kwargs.values()][0])

    with layer.uses[0].layer.register_forward_pre_hook(stop, with_kwargs=True):
        try:
            classifier.scores(x)
        except _Reached as reached:
            return reached.args[0].float().cpu()
    return torch.zeros(len(x), 1)  # the model chose another path for these records
