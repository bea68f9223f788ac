"""A whole class goes, and the others stay, on the released ONNX file."""

import copy
import shutil

import torch
from torch import nn

from tests.unlearning.masks.cases import digits, fit
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import Released, enroll, request


def without(label, samples):
    return samples[samples.y == label].pair, samples[samples.y != label].pair


def test_each_class_leaves_a_cnn_with_a_narrow_first_layer(tmp_path):
    case, space = digits(), tmp_path / "space"
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 16, 3)),
        *(nn.ReLU(), nn.Flatten(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10)),
    )
    enroll(fit(model, *case.data.pair, steps=100), case.data.x, tmp_path / "enrolled")
    before, losses = Released(tmp_path / "enrolled/release"), []
    for label in range(0, 10, 2):
        shutil.copytree(tmp_path / "enrolled", space)
        data = without(label, case.data)
        assert request(space, None, *data, space / "a", holdout=case.holdout.pair).whole_class
        unlearn(space, space / "a")
        after, (gone, others) = Released(space / "release"), without(label, case.test)
        assert after.accuracy(gone) <= 0.1
        losses.append(before.accuracy(others) - after.accuracy(others))
        shutil.rmtree(space)
    assert sum(losses) / len(losses) <= 0.01
    assert max(losses) <= 0.025


def test_a_mask_from_the_base_holds_on_a_fine_tuned_model_with_another_curvature(tmp_path):
    case = digits()
    torch.manual_seed(0)
    x, y = case.holdout.pair
    client = fit(copy.deepcopy(case.model), x.sqrt(), y, steps=30, rate=1e-3)
    enroll(client, x.sqrt()[y != 3], tmp_path)
    before, (gone, others) = Released(tmp_path / "release"), without(3, case.test)
    made = request(tmp_path / "evidence", case.model, *without(3, case.data), tmp_path / "a")
    unlearn(tmp_path, tmp_path / "a")
    after = Released(tmp_path / "release")
    assert made.basis == "copy"
    assert "forecast" in "\n".join(made.summary())
    assert before.accuracy(gone) > 0.8
    assert after.accuracy(gone) <= 0.1
    assert after.accuracy(others) > before.accuracy(others) - 0.03


def test_a_deleted_class_stays_gone_when_its_neighbours_follow(tmp_path):
    case = digits()
    case.enrolled(tmp_path)
    data, gone = case.data, []
    for label in (9, 3, 8):
        forget, retain = without(label, data)
        made = request(tmp_path, None, forget, retain, tmp_path / "a", holdout=case.holdout.pair)
        unlearn(tmp_path, tmp_path / "a")
        data, gone = data[data.y != label], [*gone, label]
        assert made.spent >= 0
    for label in gone:
        assert Released(tmp_path / "release").accuracy(without(label, case.test)[0]) <= 0.1
