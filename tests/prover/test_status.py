"""What `status` and `unlearn` tell the operator about a chain."""

import json
import subprocess
import sys

import pytest

from tests import kit
from zkunlearn.prover import status, unlearn


def answer(space, rng, **report):
    needed = report.get("outcome") != "not-needed"
    masks = kit.random_masks(space, rng, 0.02) if needed else kit.no_masks(space)
    asked = kit.request(space, masks, report=kit.report(**report) if report else None)
    return unlearn(space.root, asked)


def test_a_new_workspace_has_no_steps_and_nothing_due(space):
    found = status(space.root)
    assert (found.steps, found.budget, found.predecessor, found.retrain) == ((), None, None, False)
    assert (
        "Next: unless `request` has said to retrain, nothing is due. To delete more:"
        in found.summary()
    )


def test_steps_have_their_dates_and_outcomes_and_the_budget_adds_up(space, rng):
    answer(space, rng)
    answer(space, rng, drop=12_000, time="2027-02-01T08:00:00Z")
    answer(space, rng, outcome="not-needed", time="2027-03-01T08:00:00Z")
    found = status(space.root)
    assert [(step.step, step.time, step.requests[0].outcome) for step in found.steps] == [
        (1, None, "unstated"),
        (2, "2027-02-01T08:00:00Z", "edited"),
        (3, "2027-03-01T08:00:00Z", "not-needed"),
    ]
    assert "no date" in found.steps[0].summary()
    assert found.budget is not None
    assert (found.budget.used, found.budget.left) == pytest.approx((0.012, 0.018))
    assert (found.budget.uncounted, found.retrain) == (1, False)

    answer(space, rng, drop=20_000)
    spent = status(space.root)
    assert spent.retrain
    assert spent.advice.startswith("retrain")
    assert spent.commands[-1].endswith(f"--after {space.evidence}")


def test_a_step_that_needed_no_edit_never_speaks_of_one(space, rng):
    weights = (space.release / "editable.data").read_bytes()
    done = answer(space, rng, outcome="not-needed")
    assert (space.release / "editable.data").read_bytes() == weights
    for text in (" ".join(done.summary()), status(space.root).steps[0].summary()):
        assert "no edit was needed" in text
        assert not any(word in text.lower() for word in ("edited", "zeroed", "replaced"))


def test_a_mixed_step_counts_both_kinds(space, rng):
    edit = kit.request(space, kit.random_masks(space, rng), "edit", report=kit.report())
    none = kit.request(space, kit.no_masks(space), "none", report=kit.report(outcome="not-needed"))
    lines = unlearn(space.root, edit, none).summary()
    assert lines[0].startswith("Zeroed")
    assert lines[1] == "For 1 of 2 requests, no edit was needed."


def test_the_command_prints_json_without_importing_torch(space, rng):
    answer(space, rng, drop=1_000)
    command = [sys.executable, "-X", "importtime", "-m", "zkunlearn.cli", "status", space.root]
    run = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    assert json.loads(run.stdout)["budget"]["used"] == 0.001
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "zkunlearn.prover.overview" in imported
    assert "torch" not in imported
