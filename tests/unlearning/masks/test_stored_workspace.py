"""A workspace in format version 1, made by the released `enroll`, `request` and `unlearn`."""

import shutil
from pathlib import Path

import numpy as np

from zkunlearn.prover import status, unlearn
from zkunlearn.unlearning import Released, request
from zkunlearn.verifier import verify

STORED = Path(__file__).with_name("stored-workspace-v1")


def test_it_takes_a_searched_deletion_without_the_old_model(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "stored")
    space, key, data = folder / "workspace", folder / "test.key", np.load(folder / "data.npz")
    key.chmod(0o600)
    spans = slice(10, 12), slice(12, 250), slice(250, None)
    flipped, retain, holdout = ((data["x"][span], data["y"][span]) for span in spans)
    assert Released(space / "release").accuracy(flipped) == 1
    request(space, None, flipped, retain, folder / "asked", holdout=holdout, key=key)
    unlearn(space, folder / "asked")
    assert Released(space / "release").accuracy(flipped) == 0
    first, second = verify(space / "evidence", release=space / "release").answered
    assert (first.report, second.report.outcome) == (None, "edited")
    assert status(space).budget.uncounted == 1
