"""The exact and the certified methods."""

import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from tests import kit
from tests.methods.test_updates import accuracy, update  # noqa: F401
from zkunlearn.circuits.errors import CannotForget, InputError
from zkunlearn.unlearning import digits, forget, make_state
from zkunlearn.unlearning.methods import exact, langevin, noisy, privacy, state

SISA = {"shards": 3, "slices": 3, "epochs": 8, "lr": 0.01}
LANGEVIN = {"train_steps": 300, "decay": 0.005}


def start():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 10)
    )


def rows(data, chosen):
    return data[0][chosen], data[1][chosen]


def same(first, second):
    one, other = first.state_dict(), second.state_dict()
    return one.keys() == other.keys() and all(one[name].equal(other[name]) for name in one)


@pytest.fixture(scope="module")
def trained(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sisa")
    make_state("sisa", start(), job.calibration, folder, settings=SISA)
    return folder


class TestSisa:
    @pytest.fixture
    def folder(self, trained, tmp_path):
        return shutil.copytree(trained, tmp_path / "state")

    def test_deletions_give_the_model_and_the_state_that_never_had_the_records(
        self, job, folder, tmp_path
    ):
        before = kit.snapshot(folder)
        for k in range(2):
            data = rows(job.calibration, slice(k, k + 1)), rows(job.calibration, slice(k + 1, None))
            done = forget("sisa", start(), *data, state=folder)
        shuffled = rows(job.calibration, 2 + torch.randperm(1298))
        assert same(
            done.model, make_state("sisa", start(), shuffled, tmp_path / "never", settings=SISA)
        )
        assert kit.snapshot(folder) == kit.snapshot(tmp_path / "never")
        assert 3 + 2 <= len(before.items() & kit.snapshot(folder).items()) < len(before)
        assert (done.guarantee.kind, done.settings["shards"]) == ("exact", 3)

    def test_it_forgets_a_class(self, job, folder, update):  # noqa: F811
        try:
            model = forget("sisa", start(), job.forget, job.retain, state=folder).model
            works = accuracy(model, job.tests[0]) == 0 and accuracy(model, job.tests[1]) > 0.85
        except CannotForget:
            works = False
        assert works == (update == "honest")

    def test_a_run_that_is_cut_short_has_deleted_already_and_is_finished_later(
        self, job, folder, monkeypatch
    ):
        with monkeypatch.context() as patch:
            patch.setattr(exact, "_train_shard", lambda job: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                forget("sisa", start(), job.forget, job.retain, state=folder)
        assert not list(folder.glob("shard-*"))
        (folder / ".draft-left").write_text("a checkpoint")
        assert forget("sisa", start(), job.forget, job.retain, state=folder).forget_accuracy[1] == 0
        assert not list(folder.glob(".draft-*"))

    def test_other_data_or_another_model_changes_nothing(self, job, folder):
        before = kit.snapshot(folder)
        for model, retain, words in (
            (start(), rows(job.retain, slice(1, None)), "not what the state was trained on"),
            (start(), job.calibration, "in the retain data too"),
            (digits.network(), job.retain, "another architecture"),
        ):
            with pytest.raises(InputError, match=words):
                forget("sisa", model, job.forget, retain, state=folder)
        with pytest.raises(InputError, match="no state of langevin"):
            forget("langevin", start(), job.forget, job.retain, state=folder)
        assert kit.snapshot(folder) == before


def test_retraining_takes_nothing_from_the_old_model(job):
    quick = {"settings": {"epochs": 1}, "seed": 1, "max_drop": 1}
    assert same(
        *(
            forget("retrain", m, job.forget, job.retain, **quick).model
            for m in (job.model, digits.network(48))
        )
    )
    odd = digits.network(48)
    odd.register_buffer("scale", job.forget[0].mean(dim=0))
    with pytest.raises(InputError, match="scale afresh"):
        forget("retrain", odd, job.forget, job.retain)


@pytest.mark.parametrize("epsilon", [0.1, 1, 8])
def test_the_accounting_is_no_better_than_the_exact_gaussian_mechanism(epsilon):
    gap = math.sqrt(2 * privacy.rho_for(epsilon, 1e-5))
    delta = stats.norm.cdf(gap / 2 - epsilon / gap) - math.exp(epsilon) * stats.norm.cdf(
        -gap / 2 - epsilon / gap
    )
    assert 1e-7 < delta <= 1e-5


def test_the_noise_is_normal_and_follows_no_seed():
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(privacy.noise((20_000,), seeded=False))
    assert not draws[0].equal(draws[1])
    assert stats.kstest(draws[0], "norm").pvalue > 1e-9


class TestNoisy:
    def test_two_models_end_as_close_as_the_bound_needs_under_the_noise_it_needs(
        self, job, monkeypatch
    ):
        def weights(model, scale):
            monkeypatch.setattr(noisy, "noise", lambda shape, seeded: scale * torch.randn(shape))
            done = forget(
                "noisy", model, job.forget, job.retain, settings={"lr": 0, "epochs": 1}, max_drop=1
            )
            return nn.utils.parameters_to_vector(done.model.parameters()).detach(), done.guarantee

        opposite = digits.network(48)
        opposite.load_state_dict({name: -9 * w for name, w in job.model.state_dict().items()})
        (one, _), (other, _), (noised, bound) = (
            weights(job.model, 0),
            weights(opposite, 0),
            weights(job.model, 1),
        )
        rho = float((one - other).norm() / noised.std()) ** 2 / 2
        assert 0.3 < privacy.epsilon_of(rho, bound.delta) <= bound.epsilon <= 1

    def test_the_clipped_steps_descend(self, job, monkeypatch):
        monkeypatch.setattr(noisy, "noise", lambda shape, seeded: torch.zeros(shape))
        settings = {"lr": 0, "epochs": 1, "epsilon": 100, "spread": 1, "noisy_steps": 100}
        done = forget(
            "noisy", nn.Linear(64, 10), job.forget, job.retain, settings=settings, max_drop=1
        )
        assert done.retain_accuracy[1] > 0.7

    def test_no_bound_is_stated_where_it_would_not_hold(self, job):
        quick = {"settings": {"epochs": 1}, "max_drop": 1}
        assert (
            forget("noisy", job.model, job.forget, job.retain, seed=0, **quick).guarantee.epsilon
            is None
        )
        with pytest.raises(InputError, match=r"no bound would hold: 1\.running_mean"):
            forget("noisy", start(), job.forget, job.retain, **quick)
        with pytest.raises(InputError, match="in the retain data too"):
            forget("noisy", job.model, job.forget, job.calibration, **quick)


class TestLangevin:
    @pytest.mark.parametrize("factor", [1, 0, -1])
    def test_it_forgets_a_class_by_its_steps(self, job, tmp_path, monkeypatch, factor):
        assert (
            accuracy(
                make_state("langevin", start(), job.calibration, tmp_path, settings=LANGEVIN),
                job.forget,
            )
            > 0.6
        )
        walk = langevin._walk
        monkeypatch.setattr(langevin, "_walk", lambda w, f, *a, **k: walk(w, factor * f, *a, **k))
        done = forget("langevin", start(), job.forget, job.retain, state=tmp_path, max_drop=1)
        assert (done.forget_accuracy[1] < 0.1 and done.retain_accuracy[1] > 0.75) == (factor == 1)
        assert (done.guarantee.kind, done.guarantee.epsilon <= 1) == ("certified", True)

    def test_under_the_same_noise_it_ends_within_the_accounted_distance(
        self, job, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(langevin, "noise", lambda shape, seeded: torch.zeros(shape))
        make_state(
            "langevin",
            start(),
            job.calibration,
            tmp_path,
            settings=LANGEVIN | {"train_steps": 3000},
        )
        for k in (5, 10):
            data = rows(job.calibration, slice(k - 5, k)), rows(job.calibration, slice(k, None))
            forget("langevin", start(), *data, state=tmp_path, settings={"epsilon": 8})
        stored, kept = (
            state.load(tmp_path / "model.safetensors"),
            langevin._State(1, 1300, 0.005, 1),
        )
        features = langevin._features(
            exact.Classifier(start(), data[1][0]), exact.Samples(*data[1])
        )
        never = langevin._walk(
            stored["langevin.head"] * 0, features, data[1][1], 4000, kept, seeded=True
        )
        assert 0 < (stored["langevin.head"] - never).norm() <= stored["langevin.distance"]

    def test_no_bound_is_stated_where_it_would_not_hold(self, job, tmp_path):
        with pytest.raises(InputError, match="straight from a linear layer"):
            make_state("langevin", nn.Sequential(*start(), nn.Tanh()), job.calibration, tmp_path)
        with pytest.raises(InputError, match="give --state"):
            forget("langevin", job.model, job.forget, job.retain)
        make_state("langevin", start(), job.calibration, tmp_path, settings=LANGEVIN)
        with pytest.raises(InputError, match="not what the state was trained on"):
            forget("langevin", start(), job.forget, rows(job.retain, np.s_[1:]), state=tmp_path)
        assert (
            forget(
                "langevin", start(), job.forget, job.retain, state=tmp_path, seed=0
            ).guarantee.kind
            == "none"
        )


def test_the_accountant_leaves_the_programs_logging_alone():
    code = (
        f"import logging; from {privacy.__name__} import epsilon_of; epsilon_of(1, 1e-5); "
        "print(logging.root.handlers, logging.root.level)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[] 30\n"
