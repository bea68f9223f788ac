"""A tiny ViT in a folder, with raw images."""

import json

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from PIL import Image
from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessorPil

from tests.cli.commands import refused, run
from zkunlearn.unlearning import Released, load_model

NAMES = ["zebra", "tabby, tabby cat", "Dog"]  # not in the order of their folders


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("vit"), np.random.default_rng(0)
    sizes = {"image_size": 16, "patch_size": 8, "hidden_size": 16, "intermediate_size": 32}
    config = ViTConfig(
        **sizes, num_hidden_layers=2, num_attention_heads=2, id2label=dict(enumerate(NAMES))
    )
    for seed, name in enumerate(("base", "tuned")):
        torch.manual_seed(seed)
        ViTForImageClassification(config).save_pretrained(root / name)
        ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(root / name)
    for name in ("forget/tabby_cat", "retain/zebra", "retain/dog"):
        (root / name).mkdir(parents=True)
        for k in range(4):
            pixels = rng.integers(0, 256, (20 + k, 30, 3), np.uint8)
            Image.fromarray(pixels).save(root / name / f"{k}.png")
    return root


def test_from_raw_images_to_weights_that_reload(folder, monkeypatch):
    monkeypatch.chdir(folder)
    tuned = ("base", "--weights", "tuned/model.safetensors")
    enrolled = run("enroll", *tuned, "--calibration", "retain", "--workspace", "space").stdout
    assert enrolled.count("mlp.fc1.weight  32 x 16") == 2
    data = ("--forget", "forget", "--retain", "retain", "--fraction", 0.1)
    run("request", "space/evidence", "--model", "base", *data, "--out", "asked")
    assert "before" in run("unlearn", "space", "asked", "--dry-run", "--check", "retain").stdout
    run("unlearn", "space", "asked")
    run("verify", "space/evidence", "--release", "space/release")

    graph = onnx.load("space/release/model.onnx")
    record = json.loads(graph.metadata_props[0].value)
    assert record["classes"] == NAMES
    assert record["input"] == {"shape": [3, 16, 16], "dtype": "float32"}
    assert record["preprocessing"]["processor"]["size"] == {"height": 16, "width": 16}
    data = (folder / "space/release/model.onnx").read_bytes()
    assert not any(word in data for word in (b".py", b"site-packages", bytes(folder)))

    run("export", "space", "--model", "base", "--out", "saved")
    run("export", "space", "--model", "base", "--out", "saved.safetensors")
    x = torch.randn(5, 3, 16, 16)
    reloaded = ViTForImageClassification.from_pretrained("saved")
    assert torch.allclose(reloaded(x).logits, Released("space/release").logits(x), atol=1e-5)
    keys = [safetensors.torch.load_file(f).keys() for f in ("saved.safetensors", tuned[2])]
    assert keys[0] == keys[1]


def test_weights_load_under_either_naming(folder, tmp_path):
    tuned = ViTForImageClassification.from_pretrained(folder / "tuned").state_dict()
    assert tuned.keys() != safetensors.torch.load_file(folder / "tuned/model.safetensors").keys()
    torch.save(tuned, tmp_path / "own.pt")
    for weights in (tmp_path / "own.pt", folder / "tuned/model.safetensors"):
        loaded = load_model(str(folder / "base"), weights=weights).module.state_dict()
        assert all(torch.equal(loaded[key], value) for key, value in tuned.items())


def test_a_checkpoint_with_a_tensor_missing_is_refused(folder, tmp_path):
    state = safetensors.torch.load_file(folder / "tuned/model.safetensors")
    del state["classifier.bias"]
    safetensors.torch.save_file(state, tmp_path / "short.safetensors")
    model = (folder / "base", "--weights", tmp_path / "short.safetensors")
    line = refused("enroll", *model, "--calibration", folder / "retain", "--workspace", tmp_path)
    assert "has no classifier.bias" in line
