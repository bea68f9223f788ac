"""The one number for each record that the search steers: its score.

A higher score means that the model knows the record better. For a class label it is that class's
log-odds, and for a passage its tokens' mean log-probability. For regression it is the prediction's
offset from the label, counted negative on the side where the reference's prediction lies.
"""

from dataclasses import dataclass

import torch

from ..classifier import Classifier
from ..data import Samples
from ..margins import Margins, class_scores
from ..regression import explained

_LEAST_PRESSURE = 0.35  # on a token that is forgotten, beside one that the model is sure of
_NEVER = -1e4  # a logit that counts for nothing, and keeps sums finite


@dataclass(frozen=True)
class Reading:
    """A model's outputs on some records, and how right each is. The mean of that is the accuracy.

    Of a language model's outputs it keeps only each passage's score.
    """

    outputs: torch.Tensor
    right: torch.Tensor

    @property
    def accuracy(self) -> float:
        """The share that the model gets right or, for regression, R squared."""
        return float(self.right.mean())


@torch.no_grad()
def read(classifier: Classifier, samples: Samples, label: str) -> Reading:
    """Run the model on the samples. `label` names that in the progress."""
    if classifier.causal:
        margins = classifier.margins(samples, label)
        return Reading(-margins.losses[:, None], margins.right.double())
    outputs = classifier.logits(samples, label)
    return Reading(outputs, rightness(outputs, samples.y))


def rightness(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For each record, 1 if its class is right and else 0, or its share of R squared."""
    if labels.is_floating_point():
        return explained(outputs, labels)
    return Margins.of(outputs, labels).right.double()


def towards(labels: torch.Tensor, predictions: torch.Tensor) -> torch.Tensor:
    """The labels as `Scoring` takes them. Class indexes stay as they are.

    A regression's label becomes the direction from the reference's prediction to the label,
    followed by how far the label lies along that direction.
    """
    if not labels.is_floating_point():
        return labels
    gaps = labels - predictions
    gaps = torch.where(gaps.any(dim=1, keepdim=True), gaps, 1.0)
    directions = gaps / gaps.norm(dim=1, keepdim=True)
    return torch.cat([directions, (directions * labels).sum(dim=1, keepdim=True)], dim=1)


@dataclass(frozen=True)
class Scoring:
    """How outputs become scores. The classes in `ignored` are treated as if they did not exist.

    With classes that are `gone`, every record's score is the log-odds of all of them together.

    The log-odds fall fastest if the best rival class rises, which leaves a record too sure of a
    wrong answer. At a `temperature` above 1, the gradient raises several rivals.

    A `memorised` passage's log-probability hardly depends on any weight. So its score takes the
    gradient of the tokens' log-odds, and most of those that the model is still sure of.
    """

    causal: bool
    ignored: tuple[int, ...] = ()
    memorised: bool = False
    gone: tuple[int, ...] = ()
    temperature: float = 1.0

    def of(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The scores for a `Reading`'s outputs, and labels from `towards`."""
        if self.causal:
            return outputs[:, 0]
        if labels.is_floating_point():
            return (outputs * labels[:, :-1]).sum(dim=1) - labels[:, -1]
        if self.gone:
            logits, gone = class_scores(outputs), torch.tensor(self.gone)
            return logits[:, gone].logsumexp(dim=1) - logits.index_fill(1, gone, _NEVER).logsumexp(
                dim=1
            )
        if self.ignored:
            outputs = class_scores(outputs).index_fill(1, torch.tensor(self.ignored), _NEVER)
        return Margins.of(outputs, labels).log_odds

    def __call__(self, logits: torch.Tensor, batch: Samples) -> torch.Tensor:
        """The scores for what the model returns, with their gradients."""
        if not self.causal:
            scores = self.of(logits := logits.cpu(), batch.y)
            if self.temperature == 1:
                return scores
            return _with_slope(
                scores, self.temperature * self.of(logits / self.temperature, batch.y)
            )
        tokens, real = Margins.of_tokens(logits, batch.x)
        shares = real / real.sum(dim=1, keepdim=True).clamp(min=1)
        scores = -(tokens.losses * shares).sum(dim=1)
        if not self.memorised:
            return scores
        pressure = tokens.log_odds.detach().sigmoid().clamp(min=_LEAST_PRESSURE)
        return _with_slope(scores, (tokens.log_odds * pressure * shares).sum(dim=1))


def _with_slope(values: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """The values, with the gradient of the other tensor."""
    return other + (values - other).detach()
