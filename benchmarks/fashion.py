"""The exact, certified and information-theoretic methods, on Fashion-MNIST with a small MLP.

python -m benchmarks.fashion FOLDER {sisa,marginal,feature,certified}

FOLDER has the four idx files; Debian's dataset-fashion-mnist puts them in
/usr/share/datasets/fashion-mnist. The last 10,000 training images are the holdout data.
"""

import argparse
import gzip
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from benchmarks.intervals import header, mean, row
from zkunlearn.circuits.machine import cores
from zkunlearn.unlearning import forget, make_state
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Samples
from zkunlearn.unlearning.methods.privacy import epsilon_of

TRAINING = {"epochs": 10, "batch_size": 128}

Rows = dict[str, list[float]]


def images(folder: Path, split: str) -> Samples:
    """As rows of 784 values from 0 to 1."""
    x, y = (
        np.frombuffer(
            gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes()),
            np.uint8,
            offset=skip,
        )
        for name, skip in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return Samples(torch.tensor(x.reshape(-1, 784)) / 255, torch.tensor(y).long())


def mlp() -> nn.Module:
    """784-128-64-10."""
    return nn.Sequential(
        nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
    )


class Job:
    """One seed's data."""

    def __init__(self, folder: Path, seed: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        everything, self.test, self.seed = images(folder, "train"), images(folder, "t10k"), seed
        self.train, self.holdout = everything[torch.randperm(50_000)], everything[50_000:]

    def run(
        self, name: str, model: nn.Module, gone: Samples | None, kept: Samples, **more: Any
    ) -> Any:
        """A method, with no guard."""
        more = {"seed": self.seed} | more
        return forget(name, model, gone and gone.pair, kept.pair, max_drop=1, **more)

    def trained(self, data: Samples, **settings: float) -> Any:
        """From random weights."""
        return self.run("retrain", mlp(), self.test[:1], data, settings=TRAINING | settings)

    def accuracies(self, model: nn.Module, *sets: Samples) -> list[float]:
        """In percent, on these and on the test data."""
        runner = Classifier(model, self.test.x)
        return [100 * runner.margins(data, "").accuracy for data in (*sets, self.test)]


def sisa(job: Job) -> Rows:
    """Seconds for one deletion; Speed-up; Test %"""
    whole = job.trained(job.train[1:])
    rows = {"retraining": [whole.seconds, 1, *job.accuracies(whole.model)]}
    for shards in (4, 20):
        with tempfile.TemporaryDirectory() as state:
            settings = TRAINING | {"shards": shards}
            make_state("sisa", mlp(), job.train.pair, state, settings=settings, seed=job.seed)
            runs = [
                job.run("sisa", mlp(), job.train[k : k + 1], job.train[k + 1 :], state=state)
                for k in range(3)
            ]
        seconds = float(np.mean([run.seconds for run in runs]))
        rows[f"{shards} shards of 4 slices"] = [
            seconds,
            whole.seconds / seconds,
            *job.accuracies(runs[-1].model),
        ]
    return rows


def marginal(job: Job) -> Rows:
    """Retain %; Forget %; Test %"""
    chosen = (job.train.y == 3) & (torch.rand(len(job.train)) < 0.75)
    gone, kept = job.train[chosen], job.train[~chosen]
    models = {
        name: job.trained(data, epochs=20).model
        for name, data in (("original", job.train), ("retrained", kept))
    }
    for estimator in ("margins", "classes"):
        more = {"holdout": job.holdout.pair, "settings": {"estimator": estimator}}
        models[f"marginal, `{estimator}`"] = job.run(
            "marginal", models["original"], gone, kept, **more
        ).model
    return {name: job.accuracies(model, kept, gone) for name, model in models.items()}


def feature(job: Job) -> Rows:
    """Test %; Linear probe %; MLP probe %"""

    def photographed(data: Samples) -> tuple[Samples, torch.Tensor]:
        """The attribute is one of two cameras: the second is hazy, and darker at the bottom."""
        hazy = torch.rand(len(data)) < 0.5
        x = torch.where(hazy[:, None], 0.1 + data.x * torch.linspace(0.9, 0.5, 784), data.x)
        return Samples(x + 0.03 * torch.randn(x.shape), data.y), hazy

    (train, cameras), (job.test, unseen) = photographed(job.train), photographed(job.test)
    models = {"original": job.trained(train).model}
    for name in ("feature-penalty", "feature-barycenter"):
        models[name] = job.run(name, models["original"], None, train, attribute=cameras).model
    rows = {}
    for name, model in models.items():
        outputs, rows[name] = Classifier(model, train.x).logits(job.test, ""), job.accuracies(model)
        for probe in (LogisticRegression(), MLPClassifier(early_stopping=True, random_state=0)):
            with warnings.catch_warnings(action="ignore"):
                fitted = make_pipeline(StandardScaler(), probe).fit(outputs[:5000], unseen[:5000])
            rows[name].append(100 * float(fitted.score(outputs[5000:], unseen[5000:])))
    return rows


def certified(job: Job) -> Rows:
    """Seconds; Test %"""
    epsilon_of(1, 1e-5)  # imports the accountant
    gone, kept, short = job.train[:500], job.train[500:], TRAINING | {"epochs": 2}
    original, runs = (
        job.trained(job.train).model,
        {"retraining, 2 epochs": job.trained(kept, epochs=2)},
    )
    for epsilon in (1, 8):
        settings = short | {"epsilon": epsilon}
        runs[f"`noisy`, epsilon {epsilon}, 2 epochs"] = job.run(
            "noisy", original, gone, kept, settings=settings, seed=None
        )
    base = job.trained(job.holdout[:2000]).model  # public data, for Langevin's frozen layers
    for epsilon in (1, 8):
        with tempfile.TemporaryDirectory() as state:
            started = time.perf_counter()
            make_state("langevin", base, job.train.pair, state, settings={"train_steps": 1000})
            training = time.perf_counter() - started
            more = {"settings": {"epsilon": epsilon}, "state": state, "seed": None}
            runs[f"`langevin`, epsilon {epsilon}"] = job.run(
                "langevin", base, job.train[:1], job.train[1:], **more
            )
    rows = {name: [run.seconds, *job.accuracies(run.model)] for name, run in runs.items()}
    with tempfile.TemporaryDirectory() as state:
        plain = make_state(
            "langevin",
            base,
            job.train[1:].pair,
            state,
            settings={"train_steps": 1000, "sigma": 1e-12},
        )
    return rows | {"its last layer retrained without noise": [training, *job.accuracies(plain)]}


def one_seed(measure: Callable[[Job], Rows], folder: Path, seed: int) -> Rows:
    """On one core."""
    return measure(Job(folder, seed))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (sisa, marginal, feature, certified)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, default=4)
    given = parser.parse_args()
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        found = list(
            pool.map(partial(one_seed, tables[given.table], given.data), range(given.seeds))
        )
    header("", *(tables[given.table].__doc__ or "").split("; "))
    for label in found[0]:
        row(
            label,
            *(mean(values, 1, 1) for values in zip(*(rows[label] for rows in found), strict=True)),
        )
