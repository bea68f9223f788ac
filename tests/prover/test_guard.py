"""`unlearn` refuses a step that would wreck the model, and lets honest ones through."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

from tests import kit
from zkunlearn.circuits.errors import InputError
from zkunlearn.circuits.relation import curved
from zkunlearn.prover import StepRefused, dry_run, guard, unlearn
from zkunlearn.prover.curvature import integer_factor
from zkunlearn.prover.sensitivity import Sensitivity
from zkunlearn.prover.workspace import Workspace
from zkunlearn.unlearning import Fisher, Released, digits, enroll, request
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.layers import choose
from zkunlearn.unlearning.sensitivity import measure_sensitivity
from zkunlearn.verifier import verify


@pytest.fixture(scope="module")
def job():
    return digits.prepare()


@pytest.fixture(scope="module", params=[None, Fisher(rank=32)], ids=["layer", "fisher"])
def original(request, job, tmp_path_factory):
    root = tmp_path_factory.mktemp("guarded")
    enroll(job.model, job.calibration, root, samples=400, fisher=request.param, key=kit.OPERATOR)
    return root


@pytest.fixture(params=["predictions", "output"])
def trained(request, original, tmp_path):
    """The digits network's workspace, with the guard's statistics and without them."""
    space = Workspace(shutil.copytree(original, tmp_path / "space"))
    assert space.sensitivity.exists()
    if request.param == "output":
        space.sensitivity.unlink()
    return space


def class_masks(space, job, neurons):
    """All weights of the last hidden neurons that do most for the forgotten digit alone."""
    features, head = job.model[:4], job.model[4].weight
    more_active = features(job.forget[0]).mean(0) - features(job.retain[0]).mean(0)
    votes = (head[digits.FORGOTTEN] - head.mean(0)).clamp(min=0)
    masks = kit.no_masks(space)
    masks[1].reshape(digits.WIDTH, -1)[(more_active * votes).topk(neurons).indices] = True
    return masks


def test_a_wrecking_mask_is_refused_whatever_its_request_claims(trained, job, rng):
    asked = kit.request(trained, kit.random_masks(trained, rng, 0.97), report=kit.report(drop=0))
    before = kit.snapshot(trained.root)
    refusal = dry_run(trained.root, asked).refusal
    with pytest.raises(StepRefused, match="would probably wreck the model") as raised:
        unlearn(trained.root, asked)
    assert refusal
    assert refusal in str(raised.value)
    assert kit.snapshot(trained.root) == before

    assert dry_run(trained.root, asked, force=True).refusal is None
    unlearn(trained.root, asked, force=True)
    assert verify(trained.evidence, release=trained.release).certificates == 1
    assert Released(trained.release).accuracy(job.holdout) < 0.5


def test_a_deleted_class_and_a_random_4_percent_pass(trained, job, rng):
    unlearn(trained.root, kit.request(trained, class_masks(trained, job, 26)))
    model = Released(trained.release)
    assert model.accuracy(job.tests[0]) < 0.2
    assert model.accuracy(job.tests[1]) > 0.85
    asked = kit.request(trained, kit.random_masks(trained, rng, 0.04))
    assert unlearn(trained.root, asked).step == 2


def test_the_requests_own_figures_are_added_up_along_the_chain(space, rng):
    def asking(name, drop):
        report = kit.report(outcome="fixed-size", drop=drop)  # with an error of one point
        return kit.request(space, kit.random_masks(space, rng, 0.01), name, report=report)

    first, second = asking("first", 80_000), asking("second", 80_000)
    before = kit.snapshot(space.root)
    with pytest.raises(StepRefused, match=r"own figures it costs 16\.0 points"):
        unlearn(space.root, first, second)
    assert kit.snapshot(space.root) == before
    unlearn(space.root, first)
    assert "16.0 since the enrollment" in (dry_run(space.root, second).refusal or "")
    unlearn(space.root, second, force=True)
    assert unlearn(space.root, asking("harmless", 5_000)).step == 3


@pytest.mark.parametrize("shape", [(1, 5, 20), (3, 4, 6), (40, 1, 16), (1, 150, 120)], ids=str)
def test_the_change_in_output_is_the_plain_ratio_of_energies(shape, rng, monkeypatch):
    monkeypatch.setattr(guard, "_CHUNK_ENTRIES", 600)
    factor = integer_factor(kit.moments(rng, shape[0], shape[2]))
    before = rng.normal(size=shape).astype(np.float32)
    after = before * (rng.random(shape) < 0.7)
    change, whole = ((x * curved(x.astype(float), factor)).sum() for x in (after - before, before))
    assert guard.changed_output(before, after, factor) == pytest.approx(change / whole, rel=0.05)


def measured(model, x):
    classifier = Classifier(model, x)
    return measure_sensitivity(classifier, choose(classifier, []), Samples(x, torch.zeros(len(x))))


def test_the_estimate_on_a_linear_model_is_the_share_that_changes():
    torch.manual_seed(0)
    model, x = nn.Linear(2, 1, bias=False), torch.stack([torch.randn(800), torch.ones(800)], 1)
    before, after = np.array([[[1, 0]], [[1, -0.2]]], np.float32)
    model.weight.data[:] = torch.from_numpy(before)
    sensitivity = measured(model, x)
    assert sensitivity is not None
    changed = float(((x[:, 0] > 0) & (x[:, 0] < 0.2)).float().mean())
    found = sensitivity.changed_predictions(lambda _: before, lambda _: after)
    assert found == pytest.approx(changed, abs=0.01)


@pytest.mark.parametrize(
    ("lost", "refused"),
    [
        pytest.param([1.5, 0], False, id="one class of two is deleted"),
        pytest.param([0, -0.4, 0.1, 1.4, 1.5, 1.9], False, id="half of the classes are deleted"),
        pytest.param([0.1, 1, 1.3, 1.8], False, id="all classes but one are deleted"),
        pytest.param([0.3, 0.3, 0.3], False, id="every margin shrinks a little"),
        pytest.param([1.5, 0.6], True, id="neither class of two is spared"),
        pytest.param([0.2, 0.5, 0.8, 1.1, 1.4], True, id="no gap sets the deleted classes apart"),
        pytest.param([0, 1.5, 2, 4], True, id="the model collapses into one class"),
    ],
)
def test_deleted_classes_are_told_from_a_wreck(lost, refused):
    count = len(lost)  # each group has a median margin of 1, and one weight that moves it
    margins = np.tile(np.linspace(0.3, 1.7, 8), (count, 1))
    left, right = np.eye(count)[:, None], np.ones((count, 1, 1))
    sensitivity = Sensitivity(np.full(count, 50), margins, [left], [right])
    before = np.array(lost, float)[:, None]
    weights = (lambda _: before), (lambda _: 0 * before)
    changed = sensitivity.changed_predictions(*weights, deletes_classes=True)
    assert (changed > guard.MOST_CHANGED_PREDICTIONS) == refused
    if max(lost) > 1:  # unless the request says that it deletes classes, none of this is excused
        assert sensitivity.changed_predictions(*weights) > guard.MOST_CHANGED_PREDICTIONS


def test_a_searched_request_for_most_of_the_classes_passes(trained, job, tmp_path):
    x, y = job.calibration
    gone, asked = y < 7, tmp_path / "classes.zku"
    forget, retain = (x[gone], y[gone]), (x[~gone], y[~gone])
    assert request(trained.root, job.model, forget, retain, asked, key=kit.OPERATOR).whole_class
    assert dry_run(trained.root, asked).refusal is None


def test_no_statistics_describe_just_a_few_records(job):
    x, y = job.calibration
    assert measured(job.model, x[:60]) is None
    sensitivity = measured(job.model, torch.cat([x[y < 2], x[y == 2][:3]]))
    assert sensitivity is not None
    assert sensitivity.sizes.tolist() == [int((y == digit).sum()) for digit in (0, 1)]


def test_a_model_without_gradients_has_no_statistics(job):
    class Detaching(nn.Sequential):
        def forward(self, x):
            return super().forward(x).detach()

    assert measured(Detaching(*job.model), job.calibration[0]) is None


def test_damaged_statistics_are_named(original, tmp_path, rng):
    space = Workspace(shutil.copytree(original, tmp_path / "space"))
    tensors = kit.history(space).enrollment.header.tensors
    with pytest.raises(InputError, match="damaged"):
        Sensitivity.load(space.sensitivity, tensors[::-1])
    space.sensitivity.write_bytes(space.sensitivity.read_bytes()[:500])
    with pytest.raises(InputError, match=r"sensitivity\.npz is damaged"):
        unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
