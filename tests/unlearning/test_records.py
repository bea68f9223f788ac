"""Forgetting single records, on a network that has memorised noisy labels."""

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from zkunlearn.prover import preview
from zkunlearn.unlearning import Released, enroll, request
from zkunlearn.unlearning.job import Job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    torch.manual_seed(0)
    x = torch.randn(3000, 64)
    y = (x[:, :4] + 0.7 * torch.randn(3000, 4)).argmax(1)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 4))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[:1000]), y[:1000]).backward()
        optimizer.step()
    space = tmp_path_factory.mktemp("records")
    enroll(model, DataLoader(TensorDataset(x[60:1000]), 50), space)
    return model, space, lambda start, stop: (x[start:stop], y[start:stop])


def attack(released, members, others):
    """The loss attack's AUC."""
    losses = [
        nn.functional.cross_entropy(released.logits(x).double(), y, reduction="none")
        for x, y in (members, others)
    ]
    return roc_auc_score([1] * len(losses[0]) + [0] * len(losses[1]), -torch.cat(losses))


def test_records_come_to_the_level_of_unseen_ones_and_no_further(job, tmp_path):
    model, space, rows = job
    forget, retain, test = rows(0, 60), TensorDataset(*rows(60, 1000)), rows(2000, 3000)
    request(space / "evidence", model, forget, retain, tmp_path / "asked", holdout=rows(1000, 2000))
    before = Released(space / "release")
    after = Released(space / "release", preview(space, tmp_path / "asked"))
    assert attack(before, forget, test) > 0.65
    assert attack(after, forget, test) == pytest.approx(0.5, abs=0.08)
    assert after.accuracy(forget) == pytest.approx(after.accuracy(test), abs=0.15)
    assert after.accuracy(test) > before.accuracy(test) - 0.04


def test_records_that_were_never_seen_cost_one_weight(job, tmp_path):
    model, space, rows = job
    x, y = rows(1000, 1060)
    unseen = x, (y + (torch.arange(60) < 20)) % 4
    arguments = unseen, rows(60, 1000), tmp_path / "asked"
    assert request(space / "evidence", model, *arguments, holdout=rows(2000, 3000)).masked == 1


def test_other_records_rank_the_weights_than_those_that_judge_the_mask(job):
    model, _, rows = job
    own = Job(model, rows(0, 60), rows(60, 1000), rows(1000, 2000))
    judging, ranking = ({*s.x[:, 0].tolist()} for s in (own.curvature_sample(), own.guide_sample()))
    assert len(judging) > len(ranking) > 300
    assert judging.isdisjoint(ranking)
