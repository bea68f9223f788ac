"""The batched gradients and the predicted effects, against torch and against real edits."""

import numpy as np
import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.curvatures import layer_curvatures
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.layers import editable_layers
from zkunlearn.unlearning.masks.gradients import Tracer
from zkunlearn.unlearning.masks.scoring import Scoring
from zkunlearn.unlearning.masks.simulation import Simulation


class TokensFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.head = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.mix(x.transpose(0, 1)).tanh().mean(0))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.head = nn.MultiheadAttention(6, 2, batch_first=True), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.attention(x, x, x)[0].mean(1))


def tied():
    layer = nn.Linear(6, 6)
    return nn.Sequential(layer, nn.ELU(inplace=True), layer, nn.Flatten(), Conv1D(3, 24))


def convolutions():
    grouped = nn.Conv1d(8, 4, 2, groups=2)
    return nn.Sequential(nn.Conv1d(4, 8, 3), nn.Tanh(), grouped, nn.Flatten(), nn.Linear(12, 3))


MODELS = [(tied, True), (convolutions, True), (TokensFirst, False), (Attention, False)]


@pytest.mark.parametrize(("make", "batched"), MODELS)
def test_predicted_effects_are_the_slopes_of_real_edits(make, batched):
    torch.manual_seed(0)
    samples, scoring = Samples(torch.randn(7, 4, 6), torch.arange(7) % 3), Scoring(causal=False)
    classifier = Classifier(make(), samples.x)
    editables = editable_layers(classifier)
    curvatures = layer_curvatures(classifier, editables, samples)
    simulation, tracer = (
        Simulation(editables, curvatures),
        Tracer(classifier, editables, samples, scoring),
    )
    assert tracer.batched == batched
    traces = list(tracer(samples, scoring))
    for index, layer in enumerate(simulation.layers):
        for places in (np.array([1, 7]), np.arange(layer.weights.size)):
            rows, moves = map(torch.from_numpy, layer.moves(places))
            predicted = torch.cat([one.layers[index].effects(rows, moves) for one in traces])
            found = []
            for sign in (1, -1):
                weights = layer.weights.copy()
                weights.reshape(-1, weights.shape[2])[rows[-1]] += sign * 0.02 * moves[-1].numpy()
                layer.editable.assign(weights)
                found.append(scoring(classifier(samples.x), samples))
            layer.editable.assign(layer.weights)
            assert torch.allclose(
                predicted[:, -1], (found[0] - found[1]) / 0.04, atol=1e-3, rtol=0.02
            )


def test_edits_in_turn_end_where_one_joint_edit_does():
    torch.manual_seed(0)
    samples = Samples(torch.randn(50, 4, 6), torch.zeros(50))
    classifier = Classifier(convolutions(), samples.x)
    editables = editable_layers(classifier)
    simulation = Simulation(editables, layer_curvatures(classifier, editables, samples))
    start = [layer.weights.copy() for layer in simulation.layers]
    for part in np.random.default_rng(0).permutation(simulation.size)[:60].reshape(3, -1):
        simulation.zero(simulation.places(part))
    assert simulation.free == simulation.size - 60
    for layer, weights in zip(simulation.layers, start, strict=True):
        joint = layer.curvature.compensate(weights, layer.zeroed)
        assert layer.editable.view(layer.editable.weight) == pytest.approx(joint, abs=1e-5)
