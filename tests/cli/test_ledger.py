"""The ledger's commands, with real requests."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.cli.commands import refused, run
from tests.cli.test_commands import accuracy
from tests.ledger.servers import served

KEY = ("--key", "L/log.pub")
RECIPE = (
    "--model",
    "model.py:network",
    "--weights",
    "weights.safetensors",
    "--retain",
    "retain.npz",
)


def ledger(*arguments, **options):
    return run("ledger", *arguments, **options).stdout


@pytest.fixture(autouse=True)
def here(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "market"))
    ledger("init", "L")


def owed_in(receipt):
    return json.loads(ledger("check-receipt", receipt, *KEY, "--json"))["owed"]


def test_put_get_shred_and_the_contributors_checks():
    printed = ledger("put", "L", "--subject", "ann", "forget.npz", "--opening", "opening")
    assert re.fullmatch(r"[0-9a-f]{32}\n", printed)
    record = printed.strip()
    assert run("ledger", "get", "L", record).stdout_bytes == Path("forget.npz").read_bytes()
    ledger("opening", "L", record, "--out", "again")
    assert "VALID" in ledger("check-record", "forget.npz", "--opening", "again", *KEY)
    ledger("check-record", "retain.npz", "--opening", "opening", *KEY, status=1)
    ledger("rotate-keys", "L")

    for target in ("model.py", "absent/receipt", "L"):
        refused("ledger", "shred", "L", "--subject", "ann", "--receipt", target)
    assert "no record of this subject" in refused("ledger", "shred", "L", "--subject", "Ann")
    assert run("ledger", "get", "L", record).stdout_bytes
    for _ in range(2):
        ledger("shred", "L", "--subject", "ann", "--receipt", "receipt")
    assert "yours among them" in ledger("check-receipt", "receipt", *KEY, "--opening", "opening")
    assert "shredded" in refused("ledger", "get", "L", record)
    assert "0 stray key(s)" in ledger("recover", "L")
    assert "not empty" in refused("ledger", "init", "L")
    assert "not a ledger" in refused("ledger", "get", "space", record)


def test_erase_does_all_three_deletes():
    ledger("put", "L", "--subject", "ann", "forget.npz")
    dataset = ledger("export", "L", "--out", "export").strip()
    ledger("register", "L", "--evidence", "space/evidence", "--dataset", dataset, *RECIPE)
    shutil.copytree("space/evidence", "before")
    assert "0 are still owed" in ledger("erase", "L", "--subject", "ann", "--receipt", "receipt")
    assert owed_in("receipt") == []
    assert accuracy("test-forget.npz") <= 0.15
    log = ("--log", "L", "--log-key", "L/log.pub")
    assert "hold this chain" in run("verify", "space/evidence", *log).stdout
    assert "later certificate" in run("verify", "before", *log, status=1).stderr


@pytest.mark.parametrize("form", ["code and weights", "onnx"])
def test_a_workspace_needs_no_old_weights_and_its_requests_are_measured(form):
    shutil.copytree("space/release", "old")
    recipe = RECIPE if form != "onnx" else ("--model", "old/model.onnx", *RECIPE[4:])
    ledger("put", "L", "--subject", "ann", "forget.npz", "--opening", "opening")
    dataset = ledger("export", "L", "--out", "export").strip()
    ledger("register", "L", "--evidence", "space/evidence", "--dataset", dataset, *recipe)
    Path("weights.safetensors").unlink()
    shutil.rmtree("old")
    ledger("erase", "L", "--subject", "ann", "--receipt", "receipt")
    checked = ledger("check-receipt", "receipt", *KEY, "--opening", "opening")
    assert "edited to the target (measured on the release)" in checked
    assert "The request commits to your record" in checked
    assert not list(Path().rglob("*.opening.json"))


def test_a_decoder_that_is_mended_and_a_model_that_is_retrained():
    Path("record.txt").write_text("a private line")
    Path("decode.py").write_text(
        "import numpy as np\ndef f(data):\n    a = np.load('forget.npz')\n    return a['x'][0], 3"
    )
    ledger("put", "L", "--subject", "ann", "record.txt")
    ledger("put", "L", "--subject", "bob", "record.txt")
    named = (
        "--evidence",
        "space/evidence",
        "--dataset",
        ledger("export", "L", "--out", "e").strip(),
    )
    model = ledger("register", "L", *named, *RECIPE).strip()
    line = refused("ledger", "shred", "L", "--subject", "ann")
    assert "--decoder" in line
    assert "private" not in line
    ledger("register", "L", *named, *RECIPE, "--decoder", "decode.py:f", "--fraction", 0.001)
    ledger("resume", "L")
    erasure = ledger("shred", "L", "--subject", "bob", "--deadline", 0).split()[1][:-1]
    assert [len(line.split()[1]) for line in ledger("owed", "L").splitlines()] == [
        64,
        len("retrain"),
    ]
    ledger("retrained", "L", "--model", model)
    ledger("receipt", "L", erasure, "--out", "receipt")
    assert "operator's signed word" in ledger("check-receipt", "receipt", *KEY)


def test_a_market_and_a_remote_operator(monkeypatch, tmp_path):
    def use(*scopes):
        monkeypatch.setenv(
            "ZKUNLEARN_TOKEN", ledger("token", "create", "L", "--scope", ",".join(scopes))
        )

    with served("L", tmp_path / "server.txt", "--models", ".") as url:
        use("write", "train")
        ledger("put", url, "--subject", "ann", "forget.npz")
        dataset = ledger("export", "--url", url, "--out", "export").strip()
        assert "scope operate" in refused("ledger", "owed", "--url", url)
        use("operate", "erase")
        named = ("--url", url, "--evidence", "space/evidence")
        model = ledger("register", *named, "--dataset", dataset, *RECIPE).strip()
        erasure = ledger("shred", url, "--subject", "ann", "--receipt", "receipt").split()[1][:-1]
        assert owed_in("receipt") == [model]

        ledger("owed", "--url", url, "--out", "requests")
        run("unlearn", "space", *Path("requests").iterdir())
        assert "1 certificate(s)" in ledger("submit", *named)
        assert "Answered 0" in ledger("answer", "--url", url, "--workspace", "space")
        ledger("receipt", url, erasure, "--out", "receipt")
        assert owed_in("receipt") == []
        ledger("evidence", "--url", url, "--model", model, "--out", "fetched")
        run(
            "verify",
            "fetched",
            "--release",
            "space/release",
            "--log",
            url,
            "--log-key",
            "L/log.pub",
        )
        for line in ledger("token", "list", "L").splitlines():
            ledger("token", "revoke", "L", line.split()[0])
        assert "valid token" in refused("ledger", "owed", "--url", url)
        assert "VALID" in ledger("audit", url, *KEY)
