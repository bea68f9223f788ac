"""The operator's safeguards and second day: `--check`, `--force`, `--base`, `status`, `--after`."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from tests import kit
from tests.cli.commands import ENROLL, refused, run
from zkunlearn.circuits.keys import private_key
from zkunlearn.prover import StepRefused, unlearn
from zkunlearn.prover.workspace import Workspace
from zkunlearn.unlearning import Released, digits, load_weights, save_weights
from zkunlearn.unlearning.checking import AccuracyCheck


@pytest.fixture
def space(original, tmp_path, monkeypatch):
    """A copy of the demo's workspace, in the working folder beside its files."""
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "digits"))
    return Workspace(Path("space"))


def asking(space, share, **report):
    masks = kit.random_masks(space, np.random.default_rng(0), share)
    return kit.request(space, masks, key=private_key(None), report=kit.report(**report))


def holdout():
    with np.load("holdout.npz") as data:
        return torch.from_numpy(data["x"]), torch.from_numpy(data["y"])


def test_a_check_applies_a_step_only_if_the_accuracy_holds(space):
    before = kit.snapshot(space.root)
    step = ("unlearn", "space", asking(space, 0.7), "--check", "holdout.npz")
    assert "check only on those that stay" in refused(*step)
    assert "holdout.npz would fall" in refused(*step, "--force")
    assert "would be refused: the accuracy on holdout.npz" in run(*step, "--dry-run").stdout
    assert kit.snapshot(space.root) == before
    printed = run(*step, "--force", "--max-drop", 0.5).stdout
    assert f"{Released(space.release).accuracy(holdout()):.1%} after" in printed
    assert "Certificate 1" in printed


def test_an_unusable_check_changes_nothing(space):
    (x, y), before = holdout(), kit.snapshot(space.root)
    np.savez("few.npz", x=x[:5], y=y[:5])
    np.savez("narrow.npz", x=x[:, :9], y=y)
    step = ("unlearn", "space", asking(space, 0.01))
    assert "cannot show that the accuracy holds" in refused(*step, "--check", "few.npz")
    assert "check the data" in refused(*step, "--check", "narrow.npz")
    assert "from 0 to 1" in refused(*step, "--check", "holdout.npz", "--max-drop", 3)
    assert "give that too" in refused(*step, "--max-drop", 0.1)
    assert kit.snapshot(space.root) == before


def test_the_check_in_python_pairs_the_records_of_a_shuffling_loader(space):
    loader = DataLoader(TensorDataset(*holdout()), 32, shuffle=True)
    check = AccuracyCheck({"shuffled": loader, "plain": holdout()})
    with pytest.raises(StepRefused, match="shuffled would fall"):
        unlearn(space.root, asking(space, 0.7), check=check)
    assert check.results[0].error == pytest.approx(check.results[1].error)
    assert unlearn(space.root, asking(space, 0.01), check=check).step == 1
    assert check.results[0].after == pytest.approx(Released(space.release).accuracy(holdout()))


def test_the_guard_speaks_in_a_dry_run_and_yields_to_force(space):
    step = ("unlearn", "space", asking(space, 0.97))
    assert "would be refused" in run(*step, "--dry-run").stdout
    assert "can be answered" in run(*step, "--dry-run", "--force").stdout
    assert "--force" in refused(*step)
    assert "Certificate 1" in run(*step, "--force").stdout


def test_a_head_on_a_base_is_what_becomes_editable(space):
    base = digits.network()
    load_weights(base, "weights.safetensors")
    base[4].reset_parameters()
    save_weights(base, "base.safetensors")
    printed = run(*ENROLL, "--base-weights", "base.safetensors", "--workspace", "tuned").stdout
    assert [line.split()[0] for line in printed.splitlines() if " x " in line] == ["4.weight"]


def test_the_advice_for_a_spent_budget_works_as_printed(space):
    run("unlearn", "space", asking(space, 0.1, drop=40_000))
    assert "Next: retrain" in run("status", "space").stdout
    old = json.loads(run("status", "space", "--json").stdout)
    filled = {
        "MODEL": "model.py:network",
        "FILE.py:FUNCTION": "model.py:train",
        "--forget DATA": "--forget forget.npz",
        "DATA": "retain.npz",
    }
    for command in old["commands"]:
        for blank, value in filled.items():
            command = command.replace(blank, value)
        printed = run(*shlex.split(command)[1:]).stdout
    assert f"It replaces the model {old['enrollment']}" in printed
    new = json.loads(run("status", "NEW", "--json").stdout)
    assert new["predecessor"] == {"enrollment": old["enrollment"], "steps": 1, "requests": 1}
    assert not new["retrain"]


def test_a_predecessor_that_does_not_verify_is_refused(space):
    run("unlearn", "space", asking(space, 0.01))
    (space.evidence / "000001-request-1.zku").unlink()
    assert "is not valid" in refused(*ENROLL, "--workspace", "new", "--after", "space")
    assert "evidence folder" in refused(*ENROLL, "--workspace", "new", "--after", "absent")
    assert not Path("new").exists()
    assert "lacks evidence/000001-request-1.zku" in refused("status", "space")
