"""`train`, `forget` and `compare`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.cli.commands import refused, run
from zkunlearn.attacks import comparing
from zkunlearn.unlearning import Released, digits, read_data

MODEL = ("--model", "model.py:network", "--weights", "weights.safetensors")
DATA = ("--forget", "forget.npz", "--retain", "retain.npz")
OWN = """
from dataclasses import dataclass
from zkunlearn.unlearning.methods import Method

@dataclass(frozen=True)
class Up(Method):
    name = "<up>"
    push: float = 1.0

    def steps(self, run):
        for _ in self.each_epoch(run):
            yield -self.push * run.loss(run.forget)
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    digits.prepare(folder := tmp_path_factory.mktemp("job"), width=48)
    (folder / "own.py").write_text(OWN)
    return folder


@pytest.fixture(autouse=True)
def here(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "job"))


def onnx_accuracy(folder, name):
    released = Released(folder)
    return released.accuracy(released.datasets([name], None, None)[0])


def test_a_result_is_exported_and_says_what_it_is_worth():
    shown = run(
        "forget", "--method", "pgu+warp", *MODEL, *DATA, "--out", "new", "--set", "warp.every=30"
    ).stdout
    assert "Guarantee: none" in shown
    assert "no zero-knowledge certificate" in shown
    assert (
        onnx_accuracy("new", "test-forget.npz")
        < 0.2
        < 0.9
        < onnx_accuracy("new", "test-retain.npz")
    )
    safetensors.torch.load_model(model := digits.network(48), "new/model.safetensors")
    x = torch.from_numpy(read_data("holdout.npz").records)
    assert torch.allclose(model(x), Released("new").logits(x), atol=1e-3)
    assert json.loads(Path("new/result.json").read_text())["settings"]["warp.every"] == 30


def test_sisa_from_one_data_set():
    run(
        "train",
        "model.py:network",
        "--method",
        "sisa",
        "--data",
        "calibration.npz",
        "--state",
        "state",
        "--set",
        "lr=0.01",
    )
    chosen = ("--data", "calibration.npz", "--forget-class", 3)
    assert (
        "Guarantee: exact"
        in run(
            "forget", "--method", "sisa", *MODEL[:2], *chosen, "--state", "state", "--out", "new"
        ).stdout
    )
    assert (
        onnx_accuracy("new", "test-forget.npz"),
        onnx_accuracy("new", "test-retain.npz") > 0.85,
    ) == (0, True)


def test_an_attribute_by_its_name():
    data = dict(np.load("calibration.npz"))
    np.savez("marked.npz", **data, Site=np.array(["north", "south"] * 650))
    given = (
        "forget",
        "--method",
        "feature-barycenter",
        *MODEL,
        "--data",
        "marked.npz",
        "--out",
        "new",
    )
    assert "no column town; it has site" in refused(*given, "--attribute", "town")
    run(*given, "--attribute", "site")
    assert onnx_accuracy("new", "holdout.npz") > 0.9


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--method", "magic", *DATA), "choose from retrain"),
        (("--method", "ngp", *DATA, "--set", "speed=1"), "no setting speed"),
        (("--method", "ngp", *DATA, "--set", "epochs=1.5"), "takes a"),
        (("--method", "ngp", *DATA, "--set", "lr=nan"), "above 0"),
        (("--method", "ngp", *DATA, "--set", "lr"), "NAME=VALUE"),
        (("--method", "ngp", *DATA[:2]), "give --forget and --retain"),
        (("--method", "ngp", *DATA, "--device", "abacus"), "cannot use the device"),
        (("--method", "feature-penalty", *DATA), "give --attribute"),
        (("--method", "sisa", *DATA, "--state", "new/state"), "keep them apart"),
        (("--method", "own.py:Up", *DATA, "--set", "lr=5"), "would wreck the model"),
    ],
)
def test_unusable_input_writes_nothing(arguments, words):
    assert words in refused("forget", *MODEL, "--out", "new", *arguments)
    assert not Path("new").exists()


def test_a_comparison_is_written_and_its_runs_are_cached(monkeypatch):
    methods = [f"--method={name}" for name in ("group-obs", "sisa", "own.py:Up", "ascent")]
    skipped = [f"--skip={name}" for name in ("reconstruction", "mapping", "gradients")]
    command = (
        "compare",
        *MODEL,
        *DATA,
        "--holdout",
        "holdout.npz",
        *methods,
        *skipped,
        "--seeds",
        1,
    )
    command += ("--train", "model.py:train", "--set", "ascent.lr=5", "--set", "sisa.lr=0.01")
    assert "stopped: this would wreck" in run(*command).stdout
    found = json.loads(Path("comparison.json").read_text())
    rows = {row["method"]: row for row in found["rows"]}
    assert [rows[n]["guarantee"]["kind"] for n in ("retrain", "group-obs", "sisa", "<up>")] == [
        "exact",
        "proved edit",
        "exact",
        "none",
    ]
    assert (rows["retrain"]["cost"], rows["sisa"]["settings"]["lr"], found["options"]["seed"]) == (
        1,
        0.01,
        0,
    )
    assert rows["group-obs"]["dumbbells"][0]["standard"] < 0.15
    assert rows["<up>"]["leaks"]
    page = Path("comparison.html").read_text()
    assert ("&lt;up&gt;" in page, "<up>" in page, page.count("data:image/svg")) == (True, False, 2)

    asked = []
    stopped = comparing.Row("ascent", rows["ascent"]["problem"])
    monkeypatch.setattr(comparing, "_row", lambda job, name, *_: asked.append(name) or stopped)
    run(*command)
    assert json.loads(Path("comparison.json").read_text())["rows"] == found["rows"]
    run(*command, "--set", "sisa.shards=2")
    assert asked == ["ascent", "sisa", "ascent"]
