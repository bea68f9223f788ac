"""Small seeded models that memorise, and the steps that the tests take with them."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn

from zkunlearn.prover import unlearn
from zkunlearn.unlearning import enroll, request
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.margins import Margins


def mlp(*widths):
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def fit(model, x, y, steps=300, rate=0.01):
    loss = nn.functional.cross_entropy
    if y.is_floating_point():
        y, loss = y.view(len(y), -1), nn.functional.mse_loss
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()
    return model.eval()


@dataclass(frozen=True)
class Case:
    """The first rows of `data` are the ones that leave, and `retain` has rows that never do."""

    model: nn.Module
    data: Samples
    retain: Samples
    holdout: Samples
    test: Samples
    wrong: torch.Tensor

    def enrolled(self, space, **options):
        enroll(self.model, self.retain.pair, space, **options)
        return space

    def ask(self, space, rows, out=None, **options):
        options.setdefault("holdout", self.holdout.pair)
        return request(space, None, self.data[rows].pair, self.retain.pair, out, **options)

    def delete(self, space, rows, **options):
        made = self.ask(space, rows, space / "asked", **options)
        unlearn(space, space / "asked")
        return made


def train_digits(x, y, seed=0):
    torch.manual_seed(seed)
    return fit(mlp(64, 256, 10), x, y)


@cache
def digits(wrong_share=0.0):
    torch.manual_seed(3)
    x, y = load_digits(return_X_y=True)
    order = torch.randperm(len(y))
    wrong = torch.rand(len(y)) < wrong_share
    labels = (torch.tensor(y)[order] + wrong * torch.randint(1, 10, wrong.shape)) % 10
    data = Samples(torch.tensor(x).float()[order] / 16, labels)
    model = train_digits(*data[:1000].pair)
    return Case(model, data[:1000], data[400:1000], data[1000:1300], data[1300:], wrong[:1000])


@cache
def noisy_table(outputs=0):
    """Four classes that a network can only memorise in part or, with `outputs`, a regression."""
    torch.manual_seed(0)
    x = torch.randn(4000, 32)
    signal = x[:, :4] + 0.7 * torch.randn(4000, 4)
    data = Samples(x, signal[:, :outputs].squeeze(1) if outputs else signal.argmax(1))
    model = fit(mlp(32, 256, outputs or 4), *data[:1000].pair)
    never = torch.zeros(1000, dtype=torch.bool)
    return Case(model, data[:1000], data[300:1000], data[1000:2000], data[2000:], never)


def scores(run, samples, attack="loss"):
    outputs = run(samples.x).detach()
    if samples.y.is_floating_point():
        return -(outputs - samples.y.view(outputs.shape)).norm(dim=1)
    if attack == "entropy":
        return (outputs.double().softmax(1) * outputs.double().log_softmax(1)).sum(1)
    return Margins.of(outputs, samples.y if attack == "loss" else outputs.argmax(1)).log_odds


def auc(run, members, others, attack="loss"):
    both = torch.cat([scores(run, own, attack) for own in (members, others)])
    return roc_auc_score([1] * len(members) + [0] * len(others), both)
