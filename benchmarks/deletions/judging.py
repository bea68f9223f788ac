"""How a model does on the deleted records and on test records that zkunlearn never saw."""

import math
from collections.abc import Callable
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.margins import Margins
from zkunlearn.unlearning.regression import explained

Run = Callable[[Any], torch.Tensor]  # from inputs to a model's outputs
Figures = dict[str, float]


def runner(model: nn.Module, example: Samples) -> Run:
    """A torch model as a function of any number of inputs."""
    classifier = Classifier(model, example.x)
    return lambda x: classifier.logits(Samples(x, torch.zeros(len(x))), "Judging")


def accuracy(run: Run, data: Samples) -> float:
    """In percent. For regression it is 100 times R squared."""
    return 100 * float(_right(run(data.x), data.y).mean())


def figures(run: Run, deleted: Samples, test: Samples) -> Figures:
    """Accuracies, and the AUC of each membership attack on deleted against test records."""
    inside, outside = run(deleted.x), run(test.x)
    found = {
        "test %": 100 * float(_right(outside, test.y).mean()),
        "deleted %": 100 * float(_right(inside, deleted.y).mean()),
    }
    members = [1] * len(deleted) + [0] * len(test)
    scores = attack_scores(torch.cat([inside, outside]), torch.cat([deleted.y, test.y]))
    return found | {f"{name} AUC": roc_auc_score(members, own) for name, own in scores.items()}


def attack_scores(outputs: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
    """For each attack, a number for each record that is higher for a likely member."""
    if labels.is_floating_point():
        return {"loss": -(outputs[:, 0] - labels).abs()}
    logs = outputs.double().log_softmax(dim=1)
    return {
        "loss": Margins.of(outputs, labels).log_odds,
        "confidence": Margins.of(outputs, outputs.argmax(dim=1)).log_odds,
        "entropy": (logs.exp() * logs).sum(dim=1),
    }


def agreement(run: Run, retrained: Run, deleted: Samples) -> float:
    """Record by record: the correlation of a model's scores with a retrained model's."""
    scores = [attack_scores(model(deleted.x), deleted.y)["loss"] for model in (run, retrained)]
    return float(torch.corrcoef(torch.stack(scores))[0, 1])


def auc_error(members: int, others: int) -> float:
    """The standard error of an AUC where there is no signal."""
    return math.sqrt((members + others + 1) / (12 * members * others))


def _right(outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if labels.is_floating_point():
        return explained(outputs, labels[:, None])
    return Margins.of(outputs, labels).right.double()
