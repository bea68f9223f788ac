"""Models as people have them."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

from zkunlearn.attacks import audit_release
from zkunlearn.circuits.errors import InputError
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import (
    Released,
    enroll,
    forget,
    load_model,
    load_release,
    load_weights,
    make_state,
    read_data,
    request,
)
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Samples, Source
from zkunlearn.unlearning.export import export
from zkunlearn.unlearning.inputs import InputSpec
from zkunlearn.unlearning.layers import choose, second_moments
from zkunlearn.verifier import verify


class Everything(nn.Module):
    """Two inputs, a depthwise convolution, BatchNorm, attention, and a dictionary of outputs."""

    def __init__(self):
        super().__init__()
        self.depthwise, self.norm = nn.Conv1d(4, 4, 3, groups=4), nn.BatchNorm1d(4)
        self.attention, self.head = nn.MultiheadAttention(4, 2, batch_first=True), nn.Linear(4, 3)

    def forward(self, signal, extra):
        tokens = self.norm(self.depthwise(signal)).transpose(1, 2)
        features = self.attention(tokens, tokens, tokens, need_weights=False)[0].mean(dim=1) + extra
        return {"features": features, "logits": self.head(features)}


def step(space, model, data, **options):
    request(space / "evidence", model, data, data, space / "asked", fraction=0.1, **options)
    unlearn(space, space / "asked", force=True)  # these networks are not trained
    return verify(space / "evidence", release=space / "release")


def test_all_at_once_from_an_npz(tmp_path, rng):
    torch.manual_seed(0)
    model, space = nn.DataParallel(Everything().bfloat16().train()), tmp_path / "space"
    arrays = {"signal": rng.normal(size=(60, 4, 7)).astype("f2"), "extra": rng.normal(size=(60, 4))}
    np.savez(tmp_path / "data.npz", **arrays, Label=rng.integers(3, size=60).astype("u1"))
    data = read_data(tmp_path / "data.npz").labelled(InputSpec(), {})
    names = [tensor.name for tensor in enroll(model, data, space).tensors]
    assert names == ["depthwise.weight", "attention.in_proj_weight", "attention.out_proj.weight"]
    assert step(space, model, (arrays, data.labels)).masked_weights == 8
    assert (model.training, int(model.module.norm.num_batches_tracked)) == (True, 0)

    x, edited = Source(data, "").whole().x, load_release(Everything().half(), space / "release")
    assert torch.allclose(
        Released(space / "release").logits(x), edited.eval()(**x.named)["logits"], atol=1e-5
    )
    found = audit_release(space, model, data, data, data, skip=["gradients"])
    assert (found["loss"].after is not None, found["mapping"].status) == (True, "not run")


def test_sisa_on_several_inputs(tmp_path):
    x, y = {"signal": torch.randn(40, 4, 7), "extra": torch.randn(40, 4)}, torch.arange(40) % 3
    make_state(
        "sisa", Everything(), (x, y), tmp_path / "state", settings={"epochs": 1, "shards": 2}
    )
    parts = [({k: v[rows] for k, v in x.items()}, y[rows]) for rows in (slice(1), slice(1, None))]
    done = forget("sisa", Everything(), *parts, state=tmp_path / "state", max_drop=1)
    done.save(tmp_path / "out")
    assert Released(tmp_path / "out").classes == 3
    assert "forget_accuracy" not in (tmp_path / "out/result.json").read_text()


def test_attention_moments_are_those_of_its_projections_inputs():
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(4, 2, batch_first=True, bias=False)

        def forward(self, x):
            return self.attention(x, x, x)[0].flatten(1)

    x = torch.randn(9, 3, 4)
    classifier = Classifier(Attending(), x)
    layers = choose(classifier, ["*"])
    inner, outer = second_moments(classifier, layers, Samples(x, torch.zeros(9)), "")
    outputs, weight = classifier(x).view(-1, 4), layers[1].weight.numpy()
    assert np.allclose(inner[0], x.view(-1, 4).T @ x.view(-1, 4) / 9, atol=1e-5)
    assert np.allclose(weight @ outer[0] @ weight.T, outputs.T @ outputs / 9, atol=1e-5)


def test_checkpoints_with_prefixes_and_lora(tmp_path):
    source, target = nn.Linear(3, 2).half(), nn.Linear(3, 2)
    torch.save(
        {f"module._orig_mod.{k}": v for k, v in source.state_dict().items()}, tmp_path / "w.pt"
    )
    load_weights(target, tmp_path / "w.pt")
    assert target.weight.equal(source.weight.float())
    torch.save(source.state_dict() | {"lora_A.weight": torch.ones(1, 3)}, tmp_path / "w.pt")
    with pytest.raises(InputError, match="merge it"):
        load_weights(target, tmp_path / "w.pt")


def test_merged_lora_weights_with_their_idle_adapters(tmp_path):
    class Merged(nn.Linear):
        def __init__(self):
            super().__init__(4, 5)
            self.lora_A, self.lora_B = nn.Linear(4, 1, False), nn.Linear(1, 5, False)
            self.weight.data += self.lora_B.weight @ self.lora_A.weight

    model = nn.Sequential(Merged(), nn.ReLU(), nn.Linear(5, 2))
    assert [t.name for t in enroll(model, torch.randn(20, 4), tmp_path / "space").tensors] == [
        "0.weight"
    ]
    assert b"lora" not in (tmp_path / "space/release/model.onnx").read_bytes()


def test_outputs_without_a_usual_name():
    class Named(nn.Linear):
        def forward(self, x):
            return dict.fromkeys(self.names, super().forward(x))

    model = Named(2, 3)
    model.names = ["prediction"]
    assert Classifier(model, torch.ones(1, 2)).classes == 3
    model.names = ["left", "right"]
    with pytest.raises(InputError, match="returns left, right; name its scores logits"):
        Classifier(model, torch.ones(1, 2))


class TestOnnxAlone:
    def old_style(self, model, path, activation="Relu"):
        """As old exporters wrote it: other names, a fixed batch, and weights among the inputs."""
        values = {
            "onnx::MatMul_7": model[0].weight.T,
            "b": model[0].bias,
            "fc.w": model[2].weight,
            "c": model[2].bias,
        }
        stored = [numpy_helper.from_array(v.detach().numpy(), k) for k, v in values.items()]
        nodes = [
            helper.make_node("MatMul", ["pixels", "onnx::MatMul_7"], ["h"]),
            helper.make_node("Add", ["h", "b"], ["i"]),
            helper.make_node(activation, ["i"], ["j"]),
            helper.make_node("Gemm", ["j", "fc.w", "c"], ["scores"], transB=1),
        ]
        shapes = {"pixels": (1, 4)} | {k: v.shape for k, v in values.items()} | {"scores": (1, 3)}
        *inputs, output = (
            helper.make_tensor_value_info(k, 1, shape) for k, shape in shapes.items()
        )
        graph = helper.make_graph(nodes, "old", inputs, [output], stored)
        onnx.save(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6),
            path,
        )
        return str(path)

    def test_requests_from_the_file_and_from_a_torch_copy(self, tmp_path):
        model, space = (
            nn.Sequential(nn.Linear(4, 10), nn.ReLU(), nn.Linear(10, 3)),
            tmp_path / "space",
        )
        loaded = load_model(self.old_style(model, tmp_path / "m.onnx")).module
        data = torch.randn(50, 4), torch.arange(50) % 3
        assert [(t.name, t.input_axis) for t in enroll(loaded, data[0], space).tensors] == [
            ("onnx::MatMul_7", 0)
        ]
        assert torch.allclose(
            Released(space / "release").logits(data[0]), model(data[0]), atol=1e-5
        )
        assert [step(space, own, data).masked_weights for own in (loaded, model)] == [4, 8]
        assert onnx.load(space / "release/model.onnx").graph.input[0].name == "pixels"
        assert (
            len(
                make_state("sisa", loaded, data, tmp_path / "state", settings={"epochs": 1}).members
            )
            == 4
        )

    def test_what_cannot_be_read_is_named(self, tmp_path):
        model = nn.Sequential(nn.Linear(4, 10), nn.ReLU(), nn.Linear(10, 3))
        with pytest.raises(InputError, match="operator Softsign is not supported"):
            load_model(self.old_style(model, tmp_path / "m.onnx", "Softsign"))
        (tmp_path / "m.onnx").write_text("no")
        with pytest.raises(InputError, match="not a readable ONNX file"):
            load_model(str(tmp_path / "m.onnx"))

    def test_a_convolutional_transformer_computes_the_same(self, tmp_path):
        model = nn.Sequential(
            *(
                nn.Conv2d(2, 4, 3, 2, 1),
                nn.BatchNorm2d(4),
                nn.ReLU6(),
                nn.MaxPool2d(2),
                nn.AvgPool2d(2, 1),
            ),
            *(
                nn.Flatten(2),
                nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True),
            ),
            *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Hardswish(), nn.Linear(4, 3)),
        )
        x = torch.randn(5, 2, 12, 12)
        onnx.save(export(original := Classifier(model, x), [], InputSpec()), tmp_path / "m.onnx")
        loaded = Classifier(load_model(str(tmp_path / "m.onnx")).module, x)
        assert torch.allclose(loaded(x), original(x), atol=1e-5)
        assert [e.name for e in choose(loaded, ["*linear1.weight"])] == ["6.linear1.weight"]
