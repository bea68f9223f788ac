"""Curvature and export, for each kind of editable layer."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from zkunlearn.circuits.errors import InputError
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import Released, enroll, load_release, request
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.layers import choose, second_moments
from zkunlearn.unlearning.trained import untrained_names
from zkunlearn.verifier import verify


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(5, 3, bias=False), (7, 5)),
        (lambda: Conv1D(3, 5), (7, 5)),
        (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=1, groups=2, bias=False), (4, 11)),
        (
            lambda: nn.Conv2d(3, 3, (2, 3), dilation=2, padding="same", groups=3, bias=False),
            (3, 6, 7),
        ),
        (lambda: nn.Conv2d(2, 4, 3, padding=(1, 2), padding_mode="reflect", bias=False), (2, 6, 7)),
        (lambda: nn.Conv3d(2, 2, 2, bias=False), (2, 3, 4, 5)),
    ],
)
def test_the_moments_give_the_size_of_a_layers_output(make, shape):
    layer, x = make(), torch.randn(9, *shape)
    classifier = Classifier(nn.Sequential(layer, nn.Flatten()), x)
    (editable,) = choose(classifier, ["0"])
    (moments,) = second_moments(classifier, [editable], Samples(x, torch.zeros(9)), "")
    weights = editable.view(editable.weight)
    expected = layer(x).square().sum().item() / 9
    assert np.einsum("gij,gjk,gik", weights, moments, weights) == pytest.approx(expected, rel=1e-4)


class Mixed(nn.Module):
    """Grouped, transposed and tied weights, with a normalisation that is left in training mode."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 6, 3, groups=3), nn.BatchNorm2d(6)
        self.transposed, self.drop = Conv1D(8, 24), nn.Dropout()
        self.first, self.second, self.head = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.second.weight = self.first.weight
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        x = self.drop(self.transposed(self.norm(self.conv(x)).flatten(1))).tanh()
        return {"logits": self.head(self.second(self.first(x).tanh()))}


def test_every_kind_of_layer_goes_through_the_whole_job(tmp_path):
    model, x, y = (
        Mixed().to(memory_format=torch.channels_last),
        torch.randn(60, 3, 4, 4),
        torch.arange(60) % 3,
    )
    state, space = copy.deepcopy(model.state_dict()), tmp_path / "space"
    tensors = enroll(model, x, space, editable=["conv.*", "transposed", "second.weight"]).tensors
    assert [(t.name, t.view_shape) for t in tensors] == [
        ("conv.weight", (3, 2, 9)),
        ("transposed.weight", (1, 8, 24)),
        ("first.weight", (1, 8, 8)),
    ]
    data = (x[y == 0], y[y == 0]), (x[y > 0], y[y > 0])
    made = request(space / "evidence", model, *data, tmp_path / "asked", fraction=0.5)
    unlearn(space, tmp_path / "asked", force=True)  # half of the weights go
    assert verify(space / "evidence", release=space / "release").masked_weights == made.masked
    assert model.training
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())

    fresh = load_release(Mixed().eval(), space / "release")
    assert sum(int((fresh.state_dict()[t.name] == 0).sum()) for t in tensors) == made.masked
    for size in (1, 2, 17):
        expected = fresh(x[:size])["logits"]
        assert torch.allclose(Released(space / "release").logits(x[:size]), expected, atol=1e-5)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 2)
        self.blocks = nn.TransformerEncoder(block, 2)

    def forward(self, x):
        return self.head(self.blocks(self.embed(x)).mean(1))


def test_defaults_suit_the_architecture():
    def default(model, x):
        return [editable.name for editable in choose(Classifier(model, x), [])]

    tokens, images = torch.zeros(1, 5, dtype=torch.int64), torch.zeros(1, 2, 3, 3)
    assert default(Tokens(), tokens) == [f"blocks.layers.{k}.linear1.weight" for k in (0, 1)]
    layers = [
        *(nn.Conv2d(2, 2, 1) for _ in range(4)),
        nn.Flatten(),
        nn.Linear(18, 4),
        nn.Linear(4, 2),
    ]
    assert default(nn.Sequential(*layers), images) == [f"{k}.weight" for k in (1, 2, 3, 5)]
    assert default(nn.Linear(3, 2), torch.zeros(1, 3)) == ["weight"]


def trained_default(model, base=None):
    classifier = Classifier(model, torch.zeros(1, 5, dtype=torch.int64))
    return [editable.name for editable in choose(classifier, [], untrained_names(model, base))]


def test_the_default_skips_frozen_layers():
    model = Tokens()
    model.blocks.layers[0].requires_grad_(False)
    assert trained_default(model) == ["blocks.layers.1.linear1.weight"]
    model.blocks.requires_grad_(False)
    assert trained_default(model) == ["head.weight"]
    assert trained_default(nn.DataParallel(model)) == ["head.weight"]


def test_a_model_that_is_frozen_all_over_has_the_usual_default():
    assert trained_default(Tokens().requires_grad_(False)) == trained_default(Tokens())


def test_the_default_skips_layers_that_equal_the_base_under_any_name():
    model = Tokens()
    base = nn.ModuleDict({"encoder": copy.deepcopy(model.blocks)})  # other names, and no head
    assert trained_default(model, base) == ["head.weight"]
    assert trained_default(model, copy.deepcopy(base).half()) == ["head.weight"]
    model.get_parameter("blocks.layers.1.linear1.weight").data[0, 0] += 1e-3
    assert trained_default(model, base) == ["blocks.layers.1.linear1.weight"]


def test_a_model_with_no_trained_layer_to_edit_is_refused(tmp_path):
    model, x = Tokens().requires_grad_(False), torch.randint(9, (20, 5))
    with pytest.raises(InputError, match="nothing that was trained is editable"):
        enroll(model, x, tmp_path, base=model)
    model.embed.requires_grad_(True)
    with pytest.raises(InputError, match="nothing that was trained is editable"):
        enroll(model, x, tmp_path)
    assert [t.name for t in enroll(model, x, tmp_path, editable="head").tensors] == ["head.weight"]


@pytest.mark.parametrize("pattern", ["embed.*", "*.norm1.*", "*"])
def test_unsupported_layers_are_named(pattern):
    with pytest.raises(InputError, match="is unsupported"):
        choose(Classifier(Tokens(), torch.zeros(1, 5, dtype=torch.int64)), [pattern])


def test_a_torch_transformer_on_token_ids_enrolls(tmp_path):
    assert len(enroll(Tokens(), torch.randint(9, (20, 5)), tmp_path).tensors) == 2


def test_an_export_that_differs_from_torch_is_refused(tmp_path):
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.rand_like(x)

    with pytest.raises(InputError, match="other scores"):
        enroll(Noisy(3, 3), torch.randn(5, 3), tmp_path)
    assert not list(tmp_path.iterdir())
