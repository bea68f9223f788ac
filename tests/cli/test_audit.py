"""`audit`, `check-release`, and an audit within an erasure."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from tests.attacks import credit
from tests.cli.commands import MODEL, refused, run
from tests.cli.test_commands import ASK
from tests.cli.test_ledger import RECIPE, ledger, owed_in
from zkunlearn.unlearning import digits, enroll
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.recipes import trained

DATA = ("--forget", "forget.npz", "--retain", "retain.npz", "--holdout", "holdout.npz")
AUDIT = ("audit", "space", "--model", *MODEL, *DATA, "--out", "report.html")
NAMES = "0,1,2,<script>alert($x$)</script>,4,5,6,7,8,9"


@pytest.fixture(autouse=True)
def here(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "job"))


def head():
    return json.loads(run("verify", "space/evidence", "--json").stdout)["head"]


def save(name, samples):
    np.savez(f"{name}.npz", x=samples.x, y=samples.y)


def release_of(model, samples, folder):
    enroll(model, samples.x, folder)
    return Path(folder) / "release"


def check(release, status, **data):
    options = [part for name, file in data.items() for part in (f"--{name}", f"{file}.npz")]
    return run("check-release", release, *options, status=status).stdout


def test_check_release_on_a_class():
    assert "LEAK FOUND" in check("space/release", 1, forget="forget")
    assert "LEAK FOUND" in check("space/release", 1, forget="forget", retain="retain")
    # The model gets unseen images of the class right too, so they are no measure of forgetting.
    assert "PASSED" not in check("space/release", 3, forget="forget", holdout="holdout")

    retain = Samples(**{name: torch.tensor(own) for name, own in np.load("retain.npz").items()})
    release = release_of(trained(digits.train, retain, 1), retain, "retrained")
    assert "--retain" in check(release, 3, forget="forget")
    assert "PASSED" in check(release, 0, forget="forget", retain="retain")
    assert "PASSED" in check(release, 0, forget="forget", holdout="test-retain")


def test_check_release_on_records():
    table = credit.Table.make()
    sets = {"forget": table.forget, "retain": table.retain, "holdout": table.holdout}
    odd = Samples(table.forget.x, 1 - table.forget.y)
    others = {"five": table.forget[:5], "odd": odd, "unseen": table.holdout[:1000]}
    for name, samples in (sets | others | {"rest": table.holdout[1000:]}).items():
        save(name, samples)
    data = {name: name for name in sets}
    original = release_of(table.original, table.retain, "original")
    retrained = release_of(table.retrained, table.retain, "retrained")

    assert "PASSED" in check(retrained, 0, **data)
    assert "PASSED" in check(retrained, 0, forget="forget", holdout="holdout")
    assert "LEAK FOUND" in check(original, 1, **data)
    assert "below" in check(retrained, 1, **data | {"forget": "odd"})
    assert "TOO FEW RECORDS" in check(original, 3, **data | {"forget": "five"})
    assert "CONTROL FAILED" in check(retrained, 4, forget="forget", retain="unseen", holdout="rest")
    assert "--holdout" in refused("check-release", retrained, *DATA[:4])
    save("targets", Samples(table.forget.x, table.forget.x[:, 0]))
    assert "class" in refused("check-release", retrained, "--forget", "targets.npz")


@pytest.mark.parametrize("weight", [0, np.nan])
def test_a_broken_release_passes_nothing(weight):
    graph = onnx.load("space/release/model.onnx")
    for tensor in graph.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.raw_data = np.full(tensor.dims, weight, np.float32).tobytes()
    Path("broken").mkdir()
    onnx.save(graph, "broken/model.onnx")
    assert "BROKEN MODEL" in check("broken", 5, forget="forget", retain="retain")
    check("broken", 5 if np.isnan(weight) else 3, forget="forget")


def test_the_report_of_a_certified_model():
    assert "no certificate yet" in refused(*AUDIT)
    run(*ASK)
    run("unlearn", "space", "asked")
    trained = (
        "--train",
        "model.py:train",
        "--seeds",
        2,
        "--shadows",
        4,
        "--base-weights",
        MODEL[2],
    )
    shown = run(*AUDIT, *trained, "--classes", NAMES, "--fail-on-leak", status=1).stdout
    assert re.search(r"Refilling the mask .* leak found", shown)

    page, data = Path("report.html").read_text(), json.loads(Path("report.json").read_text())
    assert (data["certificate"], data["leak_found"]) == (head(), True)
    assert data["conclusion"] == "leak found"
    assert "not run" not in {finding["status"] for finding in data["findings"]}
    assert all(finding["retrained"] and finding["original"] for finding in data["findings"])
    assert head() in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert re.findall(r'(?:src|href)="([a-z]+)', page) == ["data"] * 2  # the two charts alone

    run(*AUDIT, "--pictures")
    assert Path("report.html").read_text().count("<img") == 3
    assert "pictures" not in Path("report.json").read_text()

    # The edit leaves the class at chance, which is a pass only with enough of its records.
    standard = [f"--skip={name}" for name in credit.only("accuracy")]
    assert "PASSED" in run(*AUDIT, *standard, "--fail-on-leak").stdout
    save("few", Samples(**np.load("forget.npz"))[:3])
    few = (*AUDIT, *standard, "--forget", "few.npz")
    assert "TOO FEW RECORDS" in run(*few, "--fail-on-leak", status=3).stdout
    assert "TOO FEW RECORDS" in run(*few).stdout

    Path("mine.json").write_text("{}")
    assert "is no report" in refused(*AUDIT, "--out", "mine.html")
    assert "no attack is called" in refused(*AUDIT, "--skip", "typo")
    with Path("space/release/model.data").open("ab") as file:
        file.write(b"\0")
    assert "REJECTED" in run(*AUDIT, status=1).stderr


def test_an_erasure_audits_before_it_shreds():
    ledger("init", "L")
    record = ledger("put", "L", "--subject", "ann", "forget.npz").strip()
    named = (
        "--evidence",
        "space/evidence",
        "--dataset",
        ledger("export", "L", "--out", "e").strip(),
    )
    erase = ("erase", "L", "--subject", "ann", "--receipt", "receipt", "--audit", "report.html")
    ledger("register", "L", *named, *RECIPE)
    assert "--holdout" in refused("ledger", *erase)
    ledger("register", "L", *named, *RECIPE, *DATA[4:])
    assert "Audit report.html" in ledger(*erase)
    data = json.loads(Path("report.json").read_text())
    assert (data["certificate"], data["findings"][0]["original"]["value"]) == (head(), 1)
    assert owed_in("receipt") == []
    refused("ledger", "get", "L", record)
    assert "No audit was run" in ledger(*erase)
