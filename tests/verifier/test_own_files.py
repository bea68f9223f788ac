"""An owner checks a request against the files that they hold, without the model."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from tests import kit
from tests.cli.commands import refused, run
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import read_data
from zkunlearn.unlearning.signing import commit_records, opening_path, record_digests


@pytest.fixture
def verify_command(space, rng, tmp_path, monkeypatch):
    """Answers a request for some data, and returns the command that checks records against it."""
    monkeypatch.chdir(tmp_path)

    def answered(data):
        commitment, opening = commit_records(record_digests(data))
        report = kit.report(records=commitment)
        path = kit.request(space, kit.random_masks(space, rng), report=report)
        opening_path(path).write_bytes(opening.text())
        unlearn(space.root, path)
        return "verify", space.evidence, "--request", path, "--records"

    return answered


def test_rows_of_a_table(verify_command, tmp_path):
    command = verify_command((np.array([[30, 0.1], [41, -0.0], [52, 7]]), np.array([0, 1, 0])))
    (tmp_path / "all.csv").write_text("age,debt,label\n52,7.0,no\n30,0.10,no\n41,0,yes\n")
    (tmp_path / "mine.csv").write_text("id;age;debt;risk\n17;30;0.1;low\n")
    assert "exactly your 3 record(s)" in run(*command, "all.csv").stdout
    mine = (*command, "mine.csv", "--label", "risk")
    assert "1 record(s) are among the 3" in run(*mine, "--ignore", "id").stdout
    assert "columns" in run(*mine, status=1).stderr
    assert "--records" in refused(*command[:-1], "--ignore", "id")


def test_images(verify_command, tmp_path):
    (tmp_path / "forget/cat").mkdir(parents=True)
    for shade, name in enumerate(("forget/cat/a.png", "forget/cat/b.png", "other.png")):
        Image.new("L", (4, 4), shade).save(tmp_path / name)
    command = verify_command(read_data("forget"))
    assert "exactly your 2" in run(*command, shutil.copytree("forget/cat", "loose")).stdout
    assert "among the 2" in run(*command, shutil.copy("forget/cat/b.png", "renamed.png")).stdout
    assert "does not commit" in run(*command, "other.png", status=1).stderr


def test_text(verify_command, tmp_path):
    (tmp_path / "forget.jsonl").write_text(
        '{"text": "One.", "label": 1}\n{"text": "Two.", "label": 0}'
    )
    (tmp_path / "mine.txt").write_bytes(b"Two.\r\n\r\nOne.\r\n")
    assert "exactly your 2" in run(*verify_command(read_data("forget.jsonl")), "mine.txt").stdout


def test_every_form_of_the_same_numbers_has_the_same_digests(tmp_path, rng):
    x, y = rng.normal(size=(70, 2, 3)), rng.normal(size=70)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    digests = record_digests(read_data(tmp_path / "data.npz"))
    assert len(set(digests)) == 70
    dataset = TensorDataset(torch.tensor(x).float(), torch.tensor(y))
    for data in ((x, y), x.reshape(70, 6), dataset, DataLoader(dataset, 7, shuffle=True)):
        assert sorted(record_digests(data)) == sorted(digests)


def test_several_inputs_are_all_covered(tmp_path, rng):
    inputs = {name: rng.integers(99, size=(5, 4)) for name in ("input_ids", "attention_mask")}
    np.savez(tmp_path / "data.npz", **inputs, y=np.zeros(5, int))
    digests = record_digests((inputs, np.zeros(5)))
    assert record_digests(read_data(tmp_path / "data.npz")) == digests
    inputs["attention_mask"] += 1
    assert set(record_digests((inputs, np.zeros(5)))).isdisjoint(digests)
