"""The commands, on the demo's files."""

import json
import os
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

from tests import kit
from tests.cli.commands import ENROLL, MODEL, refused, run
from zkunlearn.unlearning import digits

REQUEST = ("request", "space/evidence", "--model", *MODEL, "--retain", "retain.npz")
ASK = (*REQUEST, "--forget", "forget.npz", "--out", "asked")


@pytest.fixture(autouse=True)
def here(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "job"))
    return tmp_path / "job"


def accuracy(name):
    session, data = onnxruntime.InferenceSession("space/release/model.onnx"), np.load(name)
    return (session.run(None, {"input": data["x"]})[0].argmax(1) == data["y"]).mean()


def test_a_class_is_forgotten_proved_and_exported(here):
    assert "0.weight  128 x 64" in (here / "enrolled.txt").read_text()
    own = {path: path.read_bytes() for path in here.glob("*.*")}
    before = accuracy("test-retain.npz")
    assert "forget accuracy 100.0% ->" in run(*ASK).stdout

    untouched = kit.snapshot(here / "space")
    preview = run("unlearn", "space", "asked", "--dry-run", "--check", "test-forget.npz").stdout
    assert kit.snapshot(here / "space") == untouched
    run("unlearn", "space", "asked")
    assert f"{accuracy('test-forget.npz'):.1%} after" in preview
    assert accuracy("test-forget.npz") <= 0.15
    assert accuracy("test-retain.npz") >= before - 0.04
    assert all(path.read_bytes() == data for path, data in own.items())

    checked = ("verify", "space/evidence", "--request", "asked", "--release", "space/release")
    assert "NOT CHECKED" in run(*checked).stdout
    verdict = json.loads(run(*checked, "--json").stdout)
    assert (verdict["valid"], verdict["certificates"], verdict["release_checked"]) == (
        True,
        1,
        True,
    )

    run("export", "space", "--model", "model.py:network", "--out", "new.safetensors")
    model, data = digits.network(), np.load("test-retain.npz")
    safetensors.torch.load_model(model, "new.safetensors")
    right = model(torch.from_numpy(data["x"])).argmax(1).numpy() == data["y"]
    assert right.mean() == accuracy("test-retain.npz")


def test_three_classes_in_turn_with_the_original_model_as_the_copy():
    data, gone = np.load("calibration.npz"), []
    for digit in (3, 6, 2):
        gone.append(digit)
        for name, rows in (("forget", data["y"] == digit), ("retain", ~np.isin(data["y"], gone))):
            np.savez(f"{name}.npz", x=data["x"][rows], y=data["y"][rows])
        run(*ASK, "--out", f"asked{digit}")
        run("unlearn", "space", f"asked{digit}")
        assert accuracy("forget.npz") <= 0.15
    assert accuracy("retain.npz") > 0.85
    assert "3 certificate(s)" in run("verify", "space/evidence", "--request", "asked3").stdout


def test_a_fraction_masks_that_share():
    for _ in range(2):  # the file may be used again, but only once its request is answered
        run(*ASK, "--fraction", 0.01)
        assert "exists already" in refused(*ASK)
        assert f"Zeroed {round(0.01 * 128 * 192)} more" in run("unlearn", "space", "asked").stdout


def test_keys_name_the_operator_and_the_requesters():
    for name in ("operator", "market"):
        run("keygen", name)
    shutil.rmtree("space")
    run(*ENROLL, "--workspace", "space", "--key", "operator", "--requester", "market.pub")
    assert "may not make requests" in refused(*ASK, "--key", "operator")
    run(*ASK, "--key", "market", "--fraction", 0.001)
    run("unlearn", "space", "asked")
    assert "you pinned" in run("verify", "space/evidence", "--operator", "operator.pub").stdout
    wrong = run("verify", "space/evidence", "--operator", "market.pub", "--json", status=1)
    assert json.loads(wrong.stdout)["check"] == "operator"
    assert wrong.stderr.startswith("REJECTED")


def changed(name, **changes):
    arrays = dict(np.load(name))
    np.savez("bad.npz", **{k: changes.get(k, lambda a: a)(v) for k, v in arrays.items()})
    return "bad.npz"


def with_weights(change):
    state = safetensors.torch.load_file("weights.safetensors")
    torch.save({key: change(value) for key, value in state.items()}, "bad.pt")
    return "bad.pt"


def written(name, text):
    with open(name, "w") as file:  # noqa: PTH123
        file.write(text)
    return name


def enrolling(*arguments, model=MODEL):
    return "enroll", *model, "--calibration", "calibration.npz", "--workspace", "new", *arguments


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def hostile_pickle():
    torch.save({"0.weight": Hostile()}, "bad.pt")
    return "bad.pt"


def hostile_array():
    np.savez("bad.npz", x=np.array([Hostile()]), y=[1])
    return "bad.npz"


NORM = "from torch import nn\ndef f(): return nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 10))"
BAD = {
    "does not exist": lambda: enrolling("--calibration", "absent.npz"),
    "absent.py does not": lambda: enrolling(model=["absent.py:f"]),
    "has no function": lambda: enrolling(model=["model.py:absent"]),
    "names no function": lambda: enrolling(model=["model.py"]),
    "failed when it was imported": lambda: enrolling(model=[written("bad.py", "1 / 0") + ":f"]),
    "return a torch": lambda: enrolling(model=[written("bad.py", "f = dict") + ":f"]),
    "is a file": lambda: enrolling(model=["weights.safetensors"]),
    "holds NaN": lambda: enrolling("--weights", with_weights(lambda w: w * torch.nan)),
    "not (128,": lambda: enrolling("--weights", with_weights(lambda w: w[:5])),
    "not a file of plain tensors": lambda: enrolling("--weights", hostile_pickle()),
    "plain numeric arrays": lambda: enrolling("--calibration", hostile_array()),
    "not an .npz": lambda: enrolling("--calibration", "model.py"),
    "cannot run on": lambda: enrolling(
        "--calibration", changed("retain.npz", x=lambda x: x[:, :9])
    ),
    "NaN or infinite": lambda: enrolling(
        "--calibration", changed("retain.npz", x=lambda x: x + np.nan)
    ),
    "matches no parameter": lambda: enrolling("--editable", "*.fc9.*"),
    "unsupported": lambda: enrolling("--editable", "0.*", model=[written("bad.py", NORM) + ":f"]),
    "no Ed25519 public key": lambda: enrolling("--requester", "model.py"),
    "choose a new workspace": lambda: enrolling("--workspace", "space"),
    "name each one": lambda: enrolling("--classes", "a,b"),
    "is empty": lambda: (
        *ASK,
        "--forget",
        changed("forget.npz", x=lambda x: x[:0], y=lambda y: y[:0]),
    ),
    "give one each": lambda: (*ASK, "--forget", changed("forget.npz", y=lambda y: y[1:])),
    "has the label 13": lambda: (*ASK, "--forget", changed("forget.npz", y=lambda y: y + 10)),
    "whole numbers from 0": lambda: (*ASK, "--forget", changed("forget.npz", y=lambda y: y + 0.5)),
    "give data that stays": lambda: (*ASK, "--retain", "forget.npz"),
    "never used": lambda: (*ASK, "--holdout", "retain.npz"),
    "is public": lambda: (*ASK, "--out", "space/evidence/asked"),
    "or the whole workspace": lambda: ("request", "space/evidence", *ASK[6:]),
    "mask would be empty": lambda: (*ASK, "--fraction", 0),
    "at most 1": lambda: (*ASK, "--fraction", 4),
    "times the scale": lambda: (*ASK, "--weights", with_weights(lambda w: w * 64)),
    "has no layer": lambda: (
        "request",
        "space/evidence",
        "--model",
        written("bad.py", NORM) + ":f",
        *ASK[6:],
    ),
    "exists already": lambda: (*ASK, "--out", "model.py"),
    "not a workspace": lambda: ("unlearn", "absent", "model.py"),
    "evidence folder": lambda: ("verify", "space"),
    "release folder": lambda: ("verify", "space/evidence", "--release", "absent"),
    "that `request` wrote": lambda: ("verify", "space/evidence", "--request", "model.py"),
    "does not fit": lambda: (
        "export",
        "space",
        "--model",
        written("bad.py", NORM) + ":f",
        "--out",
        "a.safetensors",
    ),
    "\\x1b[2J": lambda: ("verify", "\x1b[2J\n"),
    "error: retrain: ": lambda: (*ASK, "--max-drop", 0),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_gets_one_line_and_changes_nothing(here, words):
    arguments = BAD[words]()
    before = kit.snapshot(here)
    assert words in refused(*arguments)
    after = {name: data for name, data in kit.snapshot(here).items() if "__pycache__" not in name}
    assert after == {name: data for name, data in before.items() if "__pycache__" not in name}
    assert not (here / "unpickled").exists()
