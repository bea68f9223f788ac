"""The models and data sets that the search was developed on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from transformers import AutoModelForSequenceClassification

from benchmarks import cifar, fashion
from benchmarks.deletions.networks import fitted, mlp, narrow_cnn, resnet
from benchmarks.deletions.reviews import reviews
from zkunlearn.unlearning.data import Samples

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@dataclass(frozen=True)
class Folders:
    """Where the public data sets are."""

    cifar: Path
    fashion: Path


@dataclass(frozen=True)
class Task:
    """A training set whose records belong to subjects, unseen data, and a training recipe.

    Subjects leave in the order of their numbers. `held` marks the training records that the
    operator has at hand, for calibration and as retain data. zkunlearn never sees `test`.
    """

    data: Samples
    subjects: torch.Tensor
    held: torch.Tensor
    holdout: Samples
    test: Samples
    train: Callable[[Samples, int], nn.Module]
    wrong: torch.Tensor | None = None  # marks the training records whose labels are wrong


def shuffled(x: torch.Tensor, y: torch.Tensor, seed: int) -> Samples:
    """The records in a random order."""
    return Samples(x, y)[torch.randperm(len(y), generator=torch.Generator().manual_seed(seed))]


def divided(
    data: Samples,
    train: Callable[[Samples, int], nn.Module],
    *,
    training: int,
    holdout: int,
    each: int,
    held_from: int = 0,
) -> Task:
    """The first records train the model, `each` to a subject. The holdout and the test follow."""
    rows, end = torch.arange(training), training + holdout
    unseen = data[training:end], data[end:]
    return Task(data[:training], rows // each, rows >= held_from, *unseen, train)


def customers(count: int, chance: torch.Generator) -> tuple[Samples, torch.Tensor, torch.Tensor]:
    """A made-up credit table with one to three rows a customer, each row's owner, and its risk."""
    traits = torch.randn(count, 9, generator=chance)
    region = torch.randint(3, (count,), generator=chance)
    risk = 1.6 * traits[:, 0] - 1.2 * traits[:, 1] + traits[:, 2] * traits[:, 3]
    risk += 0.6 * region - 1.2
    defaults = torch.rand(count, generator=chance) < (1.5 * risk).sigmoid()
    owners = torch.repeat_interleave(torch.randint(1, 4, (count,), generator=chance))
    measured = traits[owners] + 0.15 * torch.randn(len(owners), 9, generator=chance)
    x = torch.cat([measured, nn.functional.one_hot(region[owners], 3)], dim=1)
    return Samples(x, defaults[owners].long()), owners, risk[owners]


def credit(_: Folders, seed: int) -> Task:
    """An MLP that mildly overfits 1,500 customers."""
    chance = torch.Generator().manual_seed(seed)
    (data, owners, _), holdout, test = (customers(count, chance) for count in (1500, 400, 2000))
    train = partial(fitted, partial(mlp, 12, 64, 64, 2), epochs=40, rate=2e-3)
    return Task(data, owners, owners >= 0, holdout[0], test[0], train)


def digits(_: Folders, seed: int, wrong_share: float = 0) -> Task:
    """An MLP that memorises 200 contributors' digits, and 400 of the operator's own."""
    images, labels = load_digits(return_X_y=True)
    data = shuffled(torch.tensor(images).float() / 16, torch.tensor(labels), seed)
    chance = torch.Generator().manual_seed(seed + 100)
    wrong = torch.rand(len(data), generator=chance) < wrong_share
    shift = torch.randint(1, 10, (len(data),), generator=chance)
    data = Samples(data.x, (data.y + wrong * shift) % 10)
    train = partial(fitted, partial(mlp, 64, 256, 10), epochs=600, rate=0.01, batch=None)
    task = divided(data, train, training=1200, holdout=250, each=4, held_from=800)
    return Task(**vars(task) | {"wrong": wrong[:1200]})


def cifar_mlp(folders: Folders, seed: int, each: int = 10) -> Task:
    """An MLP that memorises 200 contributors' small images, and 2,000 of the operator's own."""
    x, y = cifar.tensors(folders.cifar, "train")
    data = shuffled(nn.functional.avg_pool2d(x, 4).flatten(1), y, seed)
    train = partial(fitted, partial(mlp, 192, 256, 128, 10), epochs=200, rate=3e-3, batch=None)
    return divided(data, train, training=4000, holdout=2000, each=each, held_from=2000)


def _all_cifar(folders: Folders, seed: int) -> Samples:
    test = Samples(*cifar.tensors(folders.cifar, "test"))
    return Samples.joined([shuffled(*cifar.tensors(folders.cifar, "train"), seed), test])


def cifar_cnn(folders: Folders, seed: int) -> Task:
    """A CNN that memorises 9,000 images. The first subject has 1% of them."""

    def train(data: Samples, seed: int) -> nn.Module:
        return cifar.train(data.pair, seed)

    return divided(_all_cifar(folders, seed), train, training=9000, holdout=1000, each=90)


def cifar_resnet(folders: Folders, seed: int) -> Task:
    """A small ResNet on 9,000 images."""
    train = partial(fitted, resnet, epochs=8, rate=0.01, annealed=True)
    return divided(_all_cifar(folders, seed), train, training=9000, holdout=1000, each=1)


def fashion_images(folders: Folders, seed: int) -> Samples:
    """Fashion-MNIST's training images, with one channel."""
    data = fashion.images(folders.fashion, "train")
    return shuffled(data.x.view(-1, 1, 28, 28), data.y, seed)


def fashion_cnn(folders: Folders, seed: int) -> Task:
    """A CNN with a narrow first layer, on 10,000 images."""
    train = partial(fitted, narrow_cnn, epochs=8, rate=5e-3, annealed=True)
    data = fashion_images(folders, seed)[:16_000]
    return divided(data, train, training=10_000, holdout=1000, each=1)


def distilbert(_: Folders, seed: int) -> Task:
    """DistilBERT, fine-tuned on 155 reviews and on one writer's five with flipped labels."""

    def make() -> nn.Module:
        model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT)
        model.distilbert.embeddings.requires_grad_(False)
        return model

    def train(own: Samples, seed: int) -> nn.Module:
        repeated = [data[:5]] * 2 if len(own) == 160 else []  # so that a short run memorises them
        return fitted(make, Samples.joined([own, *repeated]), seed, epochs=4, rate=5e-5, batch=17)

    data = reviews(DISTILBERT, 555, seed)
    return divided(data, train, training=160, holdout=100, each=5, held_from=5)
