"""Whole chains in ezkl, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests import kit
from tests.cli.commands import refused, run
from tests.halo2 import liar
from zkunlearn.circuits.errors import Check, InputError, Rejected
from zkunlearn.circuits.ezkl.plan import Plan
from zkunlearn.ledger import Ledger
from zkunlearn.prover import StepRefused, unlearn
from zkunlearn.prover.ezkl import EzklProver
from zkunlearn.unlearning import enroll
from zkunlearn.verifier import verify

STORED = Path(__file__).with_name("stored-ezkl-chain-v1")
MODEL = """
import torch
def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh(), torch.nn.Linear(3, 2))
"""


def test_fisher_blocks_through_the_commands_and_a_ledger(srs_file, tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    Path("m.py").write_text(MODEL)
    np.savez("data.npz", x=rng.normal(size=(40, 4)), y=rng.integers(2, size=40))
    enrolled = run(
        *("enroll", "m.py:network", "--calibration", "data.npz", "--workspace", "space"),
        *(
            "--backend",
            "ezkl",
            "--srs",
            srs_file,
            "--curvature",
            "fisher-blocks",
            "--block-size",
            6,
        ),
    ).stdout
    assert "The salts cover 126 deletions" in enrolled
    for name in ("first", "second"):
        run(
            *("request", "space/evidence", "--model", "m.py:network", "--out", name),
            *("--forget", "data.npz", "--retain", "data.npz", "--fraction", 0.1),
        )
        run("unlearn", "space", name)
    checked = ("verify", "space/evidence", "--request", "second", "--release", "space/release")
    assert "another SRS" in refused(*checked)
    verdict = json.loads(run(*checked, "--srs", srs_file, "--json").stdout)
    assert (verdict["certificates"], verdict["backend"], verdict["setup"]) == (2, "ezkl", "given")
    assert sorted(p.name for p in Path("space/release").iterdir()) == [
        "editable.data", "model.data", "model.onnx", "opening.json"
    ]  # fmt: skip

    monkeypatch.setenv("ZKUNLEARN_SRS", str(srs_file))
    with Ledger.create("ledger") as ledger:
        ledger.register("space/evidence", [])
        assert len(ledger.submit("space/evidence").chain) == 2


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def check(folder):
    return verify(folder / "evidence", release=folder / "release", srs=folder / "test.srs")


def test_a_stored_chain_of_several_tiles_verifies(stored):
    assert check(stored).certificates == 1


def test_other_weights_or_salts_do_not_open_it(stored):
    weights = np.fromfile(path := stored / "release/editable.data", "<f4")
    weights[::-1].tofile(path)
    assert liar.failing(lambda: check(stored)) == Check.WEIGHTS
    weights.tofile(path)
    opening = json.loads((path := stored / "release/opening.json").read_text())
    path.write_text(json.dumps(opening | {"blinds": "AAAA"}, separators=(",", ":")))
    assert liar.failing(lambda: check(stored)) == Check.WEIGHTS


def test_the_exported_graphs_run_in_onnxruntime(stored, rng):
    run("export-circuits", stored / "evidence", "--out", stored / "graphs")
    header = kit.history(kit.Workspace(stored)).enrollment.header
    weights, factor = (
        [rng.integers(-99, 99, getattr(t, name)) for t in header.tensors]
        for name in ("view_shape", "factor_shape")
    )
    for scale, valid in ((1, True), (2**20, False)):
        values = liar.Lying(Plan(header), [w * scale for w in weights], factor)
        assert (
            liar.holds_in_onnxruntime(values, lambda c: stored / f"graphs/{c.name}.onnx") == valid
        )
    assert {path.name.split("-")[0] for path in stored.glob("graphs/*")} == {
        "bounds",
        "step",
        "curvature",
    }


def test_no_step_is_proved_past_the_salts(srs, tmp_path, rng, monkeypatch):
    space = kit.enrolled(tmp_path / "space", [(1, 1, 1)], rng, srs=srs)
    monkeypatch.setattr("zkunlearn.prover.ezkl.EzklProver", lambda *given: EzklProver(*given, 0))
    before = kit.snapshot(space.root)
    with pytest.raises(InputError, match="the chain is full"):
        unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    assert kit.snapshot(space.root) == before


def test_the_guard_refuses_a_wrecking_step(srs, tmp_path, rng):
    space = kit.enrolled(tmp_path / "space", [(1, 1, 1)], rng, srs=srs)
    before = kit.snapshot(space.root)
    with pytest.raises(StepRefused, match="100% of the output"):
        unlearn(space.root, kit.request(space, kit.random_masks(space, rng)))
    assert kit.snapshot(space.root) == before
    space.srs.unlink()
    with pytest.raises(InputError, match=r"lacks private/kzg\.srs"):
        unlearn(space.root, tmp_path / "request.zku")


def test_a_size_that_cannot_finish_is_refused_before_any_work(tmp_path):
    model = nn.Sequential(nn.Linear(768, 3072), nn.ReLU(), nn.Linear(3072, 2))
    with pytest.raises(InputError, match="use the default backend, sumcheck"):
        enroll(model, torch.zeros(2, 768), tmp_path / "space", backend="ezkl")
    assert not (tmp_path / "space").exists()


@pytest.mark.parametrize(
    ("shapes", "tile"),
    [
        ([(1, 1, 4097)], 4096),
        ([(1, 127, 4096)], 4096),
        ([(5000, 1, 1)], 1),
        ([(1, 100, 4096)] * 7, 4096),
        ([(1, 1, n) for n in range(1, 40)], 4096),
    ],
)
def test_a_verifier_does_no_work_for_a_header_past_the_limits(shapes, tile):
    weights = [np.broadcast_to(0, shape) for shape in shapes]
    factors = [np.broadcast_to(0, (g, n, 1)) for g, _, n in shapes]
    assert liar.failing(lambda: Plan(liar.header_of(weights, factors, tile))) == Check.LIMITS


def test_long_columns_count_toward_the_limit():
    header = liar.header_of([np.zeros((2048, 1, 1))], [np.zeros((2048, 1, 1))], 1)
    header.parameters["logrows"] = 16
    assert liar.failing(lambda: Plan(header)) == Check.LIMITS


def test_parameters_that_are_not_valid():
    with pytest.raises(Rejected, match="parameters"):
        Plan(liar.header_of([np.zeros((1, 1, 1))], [np.zeros((1, 1, 1))], 0))
