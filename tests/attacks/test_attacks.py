"""Each attack finds a planted leak, and stays quiet on a model that never saw the data."""

import copy

import pytest
import torch
from torch import nn

from tests.attacks.credit import only
from zkunlearn.attacks import Conclusion, Status, audit
from zkunlearn.attacks.judging import RETRAINED_TOO
from zkunlearn.circuits.errors import InputError
from zkunlearn.unlearning import digits

ON_RECORDS = [
    "accuracy",
    "loss",
    "confidence",
    "reference",
    "fine-tuning",
    "u-lira",
    "gradients",
    "reconstruction",
    "information",
]
ON_A_CLASS = ["accuracy", "mapping", "relearning", "refill"]


def memorise(x, y):
    model = nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 4))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model


def barely_unlearn(model, forget, _):
    """One small step of gradient ascent: the records stay, and the step spells them out."""
    model, (x, y) = copy.deepcopy(model), forget
    slopes = torch.autograd.grad(model(x).gather(1, y[:, None]).sum(), list(model.parameters()))
    with torch.no_grad():
        for weight, slope in zip(model.parameters(), slopes, strict=True):
            weight -= 0.002 * slope
    return model


@pytest.fixture(scope="module")
def noise():
    torch.manual_seed(0)
    x, y = torch.rand(1000, 64) - 0.5, torch.randint(4, (1000,))
    data = (x[:60], y[:60]), (x[60:300], y[60:300]), (x[300:], y[300:])
    return memorise(x[:300], y[:300]), data


@pytest.fixture(scope="module")
def on_records(noise):
    before, data = noise
    options = {"train": memorise, "seeds": 2, "shadows": 8, "skip": only(*ON_RECORDS, "probe")}
    planted = audit(
        before, barely_unlearn(before, *data[:2]), *data, unlearn=barely_unlearn, **options
    )
    torch.manual_seed(7)
    clean = audit(before, memorise(*data[1]), *data, unlearn=barely_unlearn, **options)
    return planted, clean


@pytest.mark.parametrize("name", [*ON_RECORDS, "probe"])
def test_records_that_are_still_there_are_found(on_records, name):
    assert on_records[0][name].status == Status.LEAK
    assert len(on_records[0][name].retrained) == 2


@pytest.mark.parametrize("name", [*ON_RECORDS, "probe"])
def test_records_that_were_never_seen_are_not(on_records, name):
    result = on_records[1][name]
    unsure = result.doubt == Conclusion.TOO_FEW or RETRAINED_TOO in result.reason
    assert result.status == Status.NONE or unsure
    assert result.after is not None


def test_a_reconstruction_is_nearer_to_the_records_than_to_unseen_ones(on_records):
    found = on_records[0]["reconstruction"]
    assert found.details["after"]["psnr"] > found.details["unseen"]["psnr"]
    assert found.details["after"]["ssim"] > found.details["unseen"]["ssim"]
    assert found.pictures.records[0].shape == (8, 8, 1)


def test_records_that_are_pushed_too_far_are_a_leak_too(noise):
    before, (forget, retain, holdout) = noise
    after = memorise(torch.cat([forget[0], retain[0]]), torch.cat([(forget[1] + 1) % 4, retain[1]]))
    found = audit(before, after, forget, retain, holdout, skip=only("accuracy", "loss"))
    assert [finding.attack.name for finding in found.leaks] == ["accuracy", "loss"]
    assert "below" in found["loss"].reason


@pytest.fixture(scope="module")
def on_a_class():
    job = digits.prepare()
    data, hidden = (job.forget, job.retain, job.holdout), copy.deepcopy(job.model)
    with torch.no_grad():  # the class's output is turned down just far enough
        row = hidden[4].weight[digits.FORGOTTEN]
        for column in row.argsort(descending=True):
            row[column] = 0
            if (hidden(job.forget[0]).argmax(1) == digits.FORGOTTEN).float().mean() < 0.05:
                break
    torch.manual_seed(7)
    clean, base = digits.train(*job.retain), digits.network()
    with torch.no_grad():
        clean[4].weight[0, 0] = 0  # something to refill
    options = {"train": digits.train, "seeds": 2, "skip": only(*ON_A_CLASS)}
    return audit(job.model, hidden, *data, base=job.model, **options), audit(
        job.model, clean, *data, base=base, **options
    )


@pytest.mark.parametrize("name", ON_A_CLASS[1:])
def test_a_class_that_is_only_hidden_passes_the_standard_verdict_and_is_found(on_a_class, name):
    assert on_a_class[0]["accuracy"].status == Status.NONE
    assert on_a_class[0][name].status == Status.LEAK


@pytest.mark.parametrize("name", ON_A_CLASS)
def test_a_class_that_was_never_seen_is_not(on_a_class, name):
    assert on_a_class[1][name].status == Status.NONE


def test_attacks_that_cannot_run_say_why():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Linear(12, 3))
    x, y = torch.randint(9, (60, 3)), torch.arange(60) % 3
    found = audit(model, model, (x[y == 0], y[y == 0]), (x[y > 0], y[y > 0]), (x[y > 0], y[y > 0]))
    why = {
        "loss": "holdout records",
        "mapping": "not one array of floats",
        "u-lira": "--train",
        "refill": "--base",
    }
    for name, words in why.items():
        assert (found[name].status, words in found[name].reason) == (Status.NOT_RUN, True)


@pytest.mark.parametrize("count", [1, 3])
def test_a_few_records_never_pass_as_clean(noise, count):
    before, (forget, retain, holdout) = noise
    few = forget[0][:count], forget[1][:count]
    found = audit(before, memorise(*retain), few, retain, holdout)
    assert Status.NONE not in {finding.result.status for finding in found.findings}


def test_a_convolutional_model_in_another_memory_format():
    torch.manual_seed(0)
    before = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
    x, y = torch.rand(90, 3, 8, 8), torch.arange(90) % 2
    data = (x[:12], y[:12]), (x[12:40], y[12:40]), (x[40:], y[40:])
    before = before.to(memory_format=torch.channels_last)
    found = audit(before, barely_unlearn(before, *data[:2]), *data)
    assert [f.attack.name for f in found.findings if not f.result.after] == ["u-lira", "refill"]
    assert found["reconstruction"].pictures.records[0].shape == (8, 8, 3)


RUNS = []


def counted(x, y, seed):
    RUNS.append(seed)
    if len(RUNS) == 4:
        raise MemoryError
    return memorise(x, y)


def test_shadow_models_resume_from_the_cache(noise, tmp_path):
    before, data = noise
    options = {
        "train": counted,
        "unlearn": barely_unlearn,
        "seeds": 1,
        "shadows": 4,
        "cache": tmp_path,
    }
    with pytest.raises(InputError, match="--train"):
        audit(before, before, *data, skip=only("u-lira"), **options)
    first, second = (audit(before, before, *data, skip=only("u-lira"), **options) for _ in range(2))
    assert RUNS == [1000, 1001, 1002, 1003, 1003, 0]
    assert first["u-lira"].after == second["u-lira"].after
    audit(
        before,
        before,
        data[0],
        (data[1][0][1:], data[1][1][1:]),
        data[2],
        skip=only("u-lira"),
        **options,
    )
    assert len(RUNS) == 6 + 5  # other data, so nothing is reused
