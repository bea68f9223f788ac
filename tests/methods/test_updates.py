"""Each method does what it is for, and would not with its update removed or its sign flipped."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from zkunlearn.circuits.errors import CannotForget, InputError
from zkunlearn.unlearning import digits, forget
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.methods import METHODS, Method, Run, Warp
from zkunlearn.unlearning.methods.barycenter import barycenter_maps
from zkunlearn.unlearning.methods.subspaces import Subspaces

FACTORS = {"honest": 1, "removed": 0, "flipped": -1}
FORGETS_THE_CLASS = {
    "retrain": {"epochs": 15, "lr": 0.005},
    "noisy": {"epochs": 15, "lr": 0.005},
    "fine-tune": {"lr": 0.3, "epochs": 20},
    "ascent": {"epochs": 4},
    "ngp": {"epochs": 3},
    "scrub": {"lr": 0.02, "ascent_epochs": 3, "epochs": 4, "forget_batch_size": 64},
    "pgu": {},
    "salun": {},
    "srf-on": {"lr": 0.05, "push": 1},
    "bad-teacher": {"lr": 0.005, "epochs": 8},
    "marginal": {"lr": 0.001},
}


def accuracy(model, data):
    return Classifier(model, data[0]).margins(Samples(*data), "").accuracy


@pytest.fixture(params=FACTORS)
def update(request, monkeypatch):
    """Scales every gradient that the training loop steps along."""
    factor, clip = (
        FACTORS[request.param],
        nn.utils.clip_grad_norm_,
    )

    def scaled(weights, most):
        for weight in weights:
            weight.grad = weight.grad if weight.grad is None else weight.grad * factor
        clip(weights, most)

    monkeypatch.setattr(nn.utils, "clip_grad_norm_", scaled)
    return request.param


@pytest.mark.parametrize("name", FORGETS_THE_CLASS)
def test_it_forgets_a_class_and_keeps_the_rest(name, job, update):
    before = [weight.clone() for weight in job.model.parameters()]
    given = {"settings": FORGETS_THE_CLASS[name], "holdout": job.holdout, "seed": 0}
    try:
        model = forget(name, job.model, job.forget, job.retain, max_drop=0.25, **given).model
        works = accuracy(model, job.tests[0]) < 0.7 and accuracy(model, job.tests[1]) > 0.8
    except CannotForget:
        works = False
    assert works == (update == "honest")
    assert all(map(torch.equal, before, job.model.parameters()))


def test_every_method_has_such_a_test():
    elsewhere = {"sisa", "langevin", "feature-penalty", "feature-barycenter"}
    assert set(METHODS) == set(FORGETS_THE_CLASS) | elsewhere


@pytest.mark.parametrize("name", ["ngp", "scrub", "srf-on", "marginal"])
def test_the_forgetting_comes_from_the_forget_term(name, job):
    off = {"ngp": {"alpha": 1}, "scrub": {"ascent_epochs": 0}, "srf-on": {"every": 10**6}}
    settings = FORGETS_THE_CLASS[name] | off.get(name, {"gamma": 0})
    done = forget(
        name, job.model, job.forget, job.retain, settings=settings, holdout=job.holdout, seed=0
    )
    assert done.forget_accuracy[1] > 0.7


def test_margins_see_memorised_records_that_a_class_histogram_misses():
    torch.manual_seed(0)
    x, y = torch.randn(900, 64), torch.randint(3, (900,))
    model, data = digits.train(x[:500], y[:500]), [(x[s], y[s]) for s in np.s_[:50, 50:500, 500:]]
    reached = {}
    for estimator in ("classes", "margins"):
        settings = {"estimator": estimator, "lr": 0.002, "epochs": 15}
        done = forget("marginal", model, *data[:2], holdout=data[2], settings=settings, seed=0)
        reached[estimator] = done.forget_accuracy[1]
    assert reached["classes"] > 0.85
    assert abs(reached["margins"] - 1 / 3) < 0.2
    with pytest.raises(InputError, match="--holdout"):
        forget("marginal", model, *data[:2])


@pytest.mark.parametrize("name", ["feature-penalty", "feature-barycenter"])
def test_a_fresh_probe_finds_no_attribute(name, job, update, monkeypatch):
    def scaled_maps(groups):
        (maps, shifts), same = barycenter_maps(groups), torch.eye(64)
        return same + FACTORS[update] * (maps - same), FACTORS[update] * shifts

    monkeypatch.setattr("zkunlearn.unlearning.methods.barycenter.barycenter_maps", scaled_maps)

    def marked(x, y):
        groups = torch.arange(len(y)) % 2
        return x * (1 - 0.4 * groups[:, None]) + 0.3 * groups[:, None], y, groups

    def probed(model):
        outputs = model(x).detach()
        return (
            make_pipeline(StandardScaler(), LogisticRegression())
            .fit(outputs[:800], groups[:800])
            .score(outputs[800:], groups[800:])
        )

    x, y, groups = marked(*job.calibration)
    assert probed(job.model) > 0.85
    settings = {"epochs": 30, "lr": 0.003}
    done = forget(
        name, job.model, None, (x, y), attribute=groups, settings=settings, seed=0, max_drop=1
    )
    works = probed(done.model) < 0.62 and done.retain_accuracy[1] > 0.97
    assert works == (update == "honest")


def test_the_barycenter_lies_between_the_groups():
    first = torch.randn(4000, 3, generator=torch.Generator().manual_seed(0)).double()
    groups = [first, first * 3 + 2]
    for group, matrix, shift in zip(groups, *barycenter_maps(groups), strict=True):
        assert torch.allclose(group @ matrix + shift, first * 2 + 1, atol=1e-3)


@pytest.mark.parametrize(("name", "settings"), [("ascent", {"lr": 1}), ("fine-tune", {"lr": 1e30})])
def test_a_wreck_is_stopped_and_explained(name, settings, job):
    with pytest.raises(CannotForget, match=r"retain accuracy has fallen|diverged"):
        forget(name, job.model, job.forget, job.retain, settings=settings)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.head = nn.Conv1d(8, 16, 3, groups=2), nn.Linear(16, 3)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, x):
        tokens = self.convolution(x).tanh().transpose(1, 2)
        return self.head(self.attention(tokens, tokens, tokens)[0].mean(dim=1))


def test_a_teleport_keeps_the_retain_outputs_and_shrinks_the_forget_gradients():
    torch.manual_seed(0)
    retain = Samples(torch.randn(1, 8, 4), torch.zeros(1, dtype=torch.int64))
    gone = Samples(torch.randn(4, 8, 4), torch.randint(3, (4,)))
    run = Run(Classifier(Mixed(), retain.x), gone, retain)

    def energy():
        weights = [weight.requires_grad_(True) for weight in subspaces.weights]
        each = (torch.autograd.grad(run.loss(one), weights) for one in gone.batches(1))
        return sum(float(g.square().sum()) for gradients in each for g in gradients)

    subspaces = Subspaces(run.model, retain, 1 - 1e-7)
    before = energy()
    for _ in range(5):
        Warp(size=0.05, beta=0).teleport(run, subspaces)
    assert energy() < 0.9 * before
    assert torch.allclose(run.model(retain.x), run.original(retain.x), atol=1e-4)
    moved = {
        n
        for n, w in run.model.model.named_parameters()
        if not w.equal(run.original.model.get_parameter(n))
    }
    assert moved == {
        "convolution.weight",
        "attention.in_proj_weight",
        "attention.out_proj.weight",
        "head.weight",
    }


def test_a_level_teleport_does_not_learn_the_forget_data_again():
    rises = {}
    for level in (True, False):
        torch.manual_seed(0)
        retain = Samples(torch.randn(1, 8, 4), torch.zeros(1, dtype=torch.int64))
        gone = Samples(torch.randn(16, 8, 4), torch.ones(16, dtype=torch.int64))
        run = Run(Classifier(Mixed(), retain.x), gone, retain)
        Warp(beta=0, level=level).teleport(run, Subspaces(run.model, retain, 0.99))
        before, after = (m.margins(gone, "").log_odds.mean() for m in (run.original, run.model))
        rises[level] = abs(float(after - before))
    assert rises[True] < rises[False] / 10


def test_warp_wraps_a_method_but_none_that_must_not_see_the_data(job):
    plain, warped = (
        forget(name, job.model, job.forget, job.retain, seed=0) for name in ("pgu", "pgu+warp")
    )
    assert (warped.method, warped.settings["warp.every"]) == ("pgu+warp", Warp().every)
    assert not plain.model[0].weight.equal(warped.model[0].weight)
    for name in ("retrain+warp", "noisy+warp"):
        with pytest.raises(InputError, match="leave it off"):
            forget(name, job.model, job.forget, job.retain)


def test_a_users_own_method_is_little_more_than_its_loss(job):
    class Flatten(Method):
        def steps(self, run):
            for _ in self.each_epoch(run):
                for batch in self.batches(run, run.retain):
                    yield run.loss(batch) - 0.1 * run.log_probabilities(run.forget).mean()

    done = forget(Flatten(), job.model, job.forget, job.retain, seed=0)
    assert (done.forget_accuracy[1] < 0.5, done.guarantee.kind) == (True, "none")
