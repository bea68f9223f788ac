"""A noisy table like a credit scorer's, with a network that overfits it, and edits made by hand."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from zkunlearn.attacks import ATTACKS
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.recipes import trained


def only(*names):
    """The value of `skip` that leaves these attacks."""
    return {attack.name for attack in ATTACKS} - set(names)


def rows(count, rng):
    x = rng.normal(size=(count, 12))
    score = 1.6 * x[:, 0] - 1.2 * x[:, 1] + x[:, 2] * x[:, 3]
    y = rng.random(count) < 1 / (1 + np.exp(-1.5 * score))
    return Samples(torch.tensor(x).float(), torch.tensor(y).long())


def network():
    return nn.Sequential(
        nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )


def train(x, y):
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(120):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model


@dataclass(frozen=True)
class Table:
    """The data, the model that saw the forget rows, and one that was retrained without them."""

    forget: Samples
    retain: Samples
    holdout: Samples
    original: nn.Module
    retrained: nn.Module

    @staticmethod
    def make(seed=0, forgotten=300):
        rng = np.random.default_rng(seed)
        forget, retain, holdout = (rows(count, rng) for count in (forgotten, 900, 2000))
        original = trained(train, Samples.joined([forget, retain]), seed + 100)
        return Table(forget, retain, holdout, original, trained(train, retain, seed + 200))

    @property
    def data(self):
        return self.forget.pair, self.retain.pair, self.holdout.pair


@torch.no_grad()
def shallow_edit(table):
    """Zero the hidden weights that most favour the forget rows, until they score like others."""
    model = copy.deepcopy(table.original)
    weight = model[2].weight

    def accuracy(own):
        return float((model(own.x).argmax(dim=1) == own.y).float().mean())

    while accuracy(table.forget) > accuracy(table.holdout) + 0.02:
        with torch.enable_grad():
            chances = model(table.forget.x).softmax(dim=1).gather(1, table.forget.y[:, None])
            (slope,) = torch.autograd.grad(chances.sum(), weight)
        weight.view(-1)[(slope * weight).argmax()] = 0
    return model


@torch.no_grad()
def with_output(model, value):
    """A copy whose output layer has this value for every weight."""
    model = copy.deepcopy(model)
    model[-1].weight.fill_(value)
    return model
