"""Models and data sets that were first run when the search was finished."""

from functools import partial

import torch
from sklearn.datasets import load_breast_cancer, load_diabetes
from torch import nn
from transformers import AutoModel

from benchmarks.deletions.networks import fitted, mlp
from benchmarks.deletions.reviews import reviews
from benchmarks.deletions.tasks import Folders, Task, divided, fashion_images, shuffled
from zkunlearn.unlearning.data import Samples

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def _standardised(values: object) -> torch.Tensor:
    table = torch.tensor(values).float()
    return (table - table.mean(dim=0)) / table.std(dim=0)


def tumours(_: Folders, seed: int) -> Task:
    """An MLP on the Wisconsin breast cancer table, with one row a patient."""
    x, y = load_breast_cancer(return_X_y=True)
    train = partial(fitted, partial(mlp, 30, 128, 64, 2), epochs=100, rate=3e-3)
    data = shuffled(_standardised(x), torch.tensor(y), seed)
    return divided(data, train, training=300, holdout=100, each=1)


def diabetes(_: Folders, seed: int) -> Task:
    """An MLP that overfits a regression on the diabetes table, with one row a patient."""
    x, y = map(_standardised, load_diabetes(return_X_y=True))
    train = partial(fitted, partial(mlp, 10, 128, 128, 1), epochs=100, rate=1e-3)
    return divided(shuffled(x, y, seed), train, training=240, holdout=80, each=1)


class RowTransformer(nn.Module):
    """Two of torch's encoder layers, with each pair of an image's rows as a token."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.places = nn.Linear(56, 48), nn.Parameter(torch.zeros(14, 48))
        layer = nn.TransformerEncoderLayer(48, 4, 192, 0, batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(48, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Logits."""
        return self.head(self.blocks(self.embed(x.reshape(-1, 14, 56)) + self.places).mean(dim=1))


def fashion_transformer(folders: Folders, seed: int) -> Task:
    """A small transformer that overfits 3,000 images of Fashion-MNIST, ten to a subject."""
    train = partial(fitted, RowTransformer, epochs=30, rate=5e-3, annealed=True)
    data = fashion_images(folders, seed)[20_000:28_000]
    return divided(data, train, training=3000, holdout=1000, each=10)


class FrozenEncoder(nn.Module):
    """MiniLM, frozen, under a trained head."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(MINILM).requires_grad_(False)
        self.head = nn.Linear(384, 2)

    def embedded(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """The mean over the real tokens."""
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        real = attention_mask[..., None]
        return (tokens * real).sum(dim=1) / real.sum(dim=1)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """Logits."""
        return self.head(self.embedded(input_ids, attention_mask))


def minilm_head(_: Folders, seed: int) -> Task:
    """A head on frozen MiniLM, trained on 295 reviews and on five with flipped labels."""

    def train(own: Samples, seed: int) -> nn.Module:
        model = FrozenEncoder().eval()
        features = Samples(model.embedded(**own.x.named), own.y)
        head = partial(nn.Linear, 384, 2)
        model.head = fitted(head, features, seed, epochs=500, rate=0.02, batch=None)
        return model

    return divided(
        reviews(MINILM, 795, seed), train, training=300, holdout=100, each=5, held_from=5
    )
