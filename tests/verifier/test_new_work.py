"""Proofs are checked once, and large chains in several processes."""

import json
import subprocess
import sys

import pytest

from tests import kit
from tests.verifier.liar import Operator
from tests.verifier.test_chain import change_tensor
from tests.verifier.test_lies import FACTORS, MASKS, WEIGHTS, first_plus_one
from zkunlearn.circuits.errors import Check, Rejected
from zkunlearn.prover import unlearn
from zkunlearn.verifier import proofs, verify

FORKING = """
import sys
from zkunlearn.cli import main
from zkunlearn.verifier import proofs
proofs._FORKING_BYTES, proofs._here, proofs.cores = 0, None, lambda: 2
main()
"""


def test_only_what_is_new_is_checked(space, rng, monkeypatch):
    checked, run = [], proofs._Task.run
    monkeypatch.setattr(proofs._Task, "run", lambda task: checked.append(task) or run(task))
    for step in range(3):
        assert verify(space.evidence, release=space.release).checked_before == step
        assert len(checked) == step + 1
        unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    assert verify(space.evidence, cache=False).checked_before == 0
    assert len(checked) == 3 + 4
    (space.evidence / "000001-request-1.zku").unlink()
    with pytest.raises(Rejected, match="other requests"):
        verify(space.evidence)


def test_a_cache_that_cannot_be_made_costs_only_time(space, monkeypatch):
    monkeypatch.setenv("ZKUNLEARN_CACHE", str(space.key / "inside a file"))
    assert [verify(space.evidence).checked_before for _ in range(2)] == [0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="only there does the verifier fork")
@pytest.mark.parametrize("lying", [None, "enrollment", "first step"])
def test_a_lie_in_any_record_is_found_each_time_and_in_any_process(lying, tmp_path):
    chain = Operator(WEIGHTS, FACTORS, {"z": first_plus_one} if lying == "enrollment" else None)
    chain = chain.step(MASKS, lies={"z": first_plus_one} if lying == "first step" else None)
    chain.step([~mask for mask in MASKS]).write(tmp_path)
    command = [sys.executable, "-c", FORKING, "verify", tmp_path, "--json"]
    for _ in range(2):
        verdict = json.loads(subprocess.run(command, capture_output=True).stdout)
        assert verdict.get("check") == (lying and Check.RELATION.name.lower())
    assert verdict.get("checked_before") == (None if lying else 3)


def test_no_mask_is_made_for_more_weights_than_the_enrollment_can_hold(space, rng, monkeypatch):
    """Steps are read ahead while another process is still checking the enrollment."""
    unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    change_tensor(space, shape=(2**18, 2**14), groups=1, input_axis=1)
    monkeypatch.setattr(proofs, "_here", lambda tasks: map(proofs._Task.run, list(tasks)))
    with pytest.raises(Rejected, match="cut short"):
        verify(space.evidence)
