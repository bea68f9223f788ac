"""A tiny GPT-2 that has memorised some passages, through the commands."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
)

from tests.cli.commands import refused, run
from zkunlearn.attacks import memorisation
from zkunlearn.circuits.errors import InputError
from zkunlearn.unlearning import load_model, read_data
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Source
from zkunlearn.unlearning.layers import choose, second_moments

WORDS = 40


def passage(ids):
    return " ".join(f"w{k}" for k in ids)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("gpt"), np.random.default_rng(0)

    def ordinary(count):
        """Each word is followed by one of the next two."""
        return (
            rng.integers(WORDS, size=(count, 1)) + rng.integers(1, 3, (count, 24)).cumsum(axis=1)
        ) % WORDS

    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 128}
    model, secret = (
        GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval(),
        ordinary(12),
    )
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(200):
        ids = torch.tensor(np.r_[secret, ordinary(4)])
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    words = Tokenizer(models.WordLevel({f"w{k}": k for k in range(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    model.save_pretrained(root / "model")
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(root / "model")
    (root / "forget.txt").write_text("\r\n\r\n".join(map(passage, secret)))
    (root / "holdout.txt").write_text("\n\n".join(map(passage, ordinary(40))))
    (root / "retain.jsonl").write_text(
        "\n".join(
            json.dumps({"Text": passage(p[: 9 + k % 16])}) for k, p in enumerate(ordinary(200))
        )
    )
    return root


def test_memorised_text_is_forgotten_and_audited(folder, monkeypatch):
    monkeypatch.chdir(folder)
    enrolled = run(
        "enroll", "model", "--calibration", "retain.jsonl", "--workspace", "space"
    ).stdout
    assert enrolled.count("mlp.c_fc.weight  32 x 128") == 2
    data = ("--model", "model", "--forget", "forget.txt", "--retain", "retain.jsonl")
    assert "give --holdout" in refused("request", "space/evidence", *data, "--out", "asked")
    data += ("--holdout", "holdout.txt")
    run("check-release", "space/release", *data[2:4], *data[6:], status=1)
    # The workspace needs no model. This one is so small that forgetting costs it much.
    run("request", "space", *data[2:], "--out", "asked", "--max-drop", 0.1)
    assert "after" in run("unlearn", "space", "asked", "--dry-run", "--check", "holdout.txt").stdout
    run("unlearn", "space", "asked")
    run("verify", "space/evidence", "--release", "space/release")
    few = run("check-release", "space/release", *data[2:4], *data[6:], status=3).stdout
    assert few.startswith("TOO FEW")

    assert "Perplexity after" in run("audit", "space", *data, "--out", "audit.html").stdout
    found = {f["name"]: f for f in json.loads(Path("audit.json").read_text())["findings"]}
    assert (
        found["extraction"]["original"]["value"] > 0.8,
        found["extraction"]["after"]["value"],
    ) == (True, 0)
    assert min(found[name]["original"]["value"] for name in ("perplexity", "min-k")) > 0.95

    run("export", "space", "--model", "model", "--out", "new")
    new = load_model("new")
    assert new.module.lm_head.weight is new.module.transformer.wte.weight
    assert (new.module.transformer.h[0].mlp.c_fc.weight == 0).any()
    assert new.spec.tokenizer.encode("w3 w5").ids == [3, 5]
    run("forget", "--method", "ngp", *data, "--out", "other")
    assert "is for classifiers" in refused("forget", "--method", "salun", *data, "--out", "third")


def test_scores_are_the_librarys_and_padding_counts_for_nothing(folder):
    loaded = load_model(str(folder / "model"))
    data = Source(loaded.datasets(read_data(folder / "retain.jsonl"))[0], "").whole()[:9]
    model, alone = Classifier(loaded.module, data.x), [row[row >= 0][None] for row in data.x]
    expected = torch.stack([loaded.module(ids, labels=ids).loss for ids in alone])
    assert torch.allclose(model.margins(data, "").losses, expected, atol=1e-4)
    layers = choose(model, [])[:1]
    apart = [second_moments(model, layers, one, "")[0] for one in data.batches(1)]
    assert np.allclose(
        second_moments(model, layers, data, "")[0], np.mean(apart, axis=0), atol=1e-3
    )

    secret = Source(loaded.datasets(read_data(folder / "forget.txt"))[0], "").whole()
    decoded = loaded.module.generate(
        secret.x[:, :12], attention_mask=torch.ones(12, 12), max_length=24, eos_token_id=None
    )
    assert memorisation.scored(model, secret, memorisation.extracted).equal(
        (decoded == secret.x[:, :24]).all(dim=1)
    )


def test_a_text_classifier_from_one_file_with_subjects(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    BertForSequenceClassification(BertConfig(vocab_size=WORDS, **sizes)).save_pretrained("bert")
    PreTrainedTokenizerFast.from_pretrained(folder / "model").save_pretrained("bert")
    rows = [
        {"text": passage([k % WORDS] * (1 + 9 * k)), "label": k % 2, "user": f"u{k % 3}"}
        for k in range(20)
    ]
    Path("all.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    run("enroll", "bert", "--calibration", "all.jsonl", "--workspace", "space")
    chosen = ("--data", "all.jsonl", "--forget-where", "user=u1", "--fraction", 0.1)
    run("request", "space/evidence", "--model", "bert", *chosen, "--out", "asked")
    assert "after" in run("unlearn", "space", "asked", "--dry-run", "--check", "all.jsonl").stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b'"a"\n{', "line 2 .* not JSON"),
        (b'{"body": "a"}', "no .text"),
        (b"\xff", "not UTF-8"),
        (b"\n", "is empty"),
    ],
)
def test_unusable_text_is_named(text, words, tmp_path):
    (tmp_path / "t.jsonl").write_bytes(text)
    with pytest.raises(InputError, match=words):
        read_data(tmp_path / "t.jsonl")
