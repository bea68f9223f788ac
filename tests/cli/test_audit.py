"""`audit`, `check-release`, and an audit within an erasure."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.cli.commands import MODEL, refused, run
from tests.cli.test_commands import ASK
from tests.cli.test_ledger import RECIPE, ledger, owed_in

DATA = ("--forget", "forget.npz", "--retain", "retain.npz", "--holdout", "holdout.npz")
AUDIT = ("audit", "space", "--model", *MODEL, *DATA, "--out", "report.html")
NAMES = "0,1,2,<script>alert($x$)</script>,4,5,6,7,8,9"


@pytest.fixture(autouse=True)
def here(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "job"))


def head():
    return json.loads(run("verify", "space/evidence", "--json").stdout)["head"]


def test_the_report_of_a_certified_model():
    assert "no certificate yet" in refused(*AUDIT)
    assert "still knows" in run("check-release", "space/release", *DATA[:2], status=1).stdout
    run(*ASK)
    run("unlearn", "space", "asked")
    assert "No sign" in run("check-release", "space/release", *DATA[:2]).stdout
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
    assert "not run" not in {finding["status"] for finding in data["findings"]}
    assert all(finding["retrained"] and finding["original"] for finding in data["findings"])
    assert head() in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert re.findall(r'(?:src|href)="([a-z]+)', page) == ["data"] * 2  # the two charts alone

    run(*AUDIT, "--pictures")
    assert Path("report.html").read_text().count("<img") == 3
    assert "pictures" not in Path("report.json").read_text()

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
