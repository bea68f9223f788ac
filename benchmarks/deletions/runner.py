"""Run the deletion jobs with three seeds, and print each one's table.

python -m benchmarks.deletions CIFAR_FOLDER FASHION_FOLDER [--jobs NAME ...] [--keep DIR]

A cell has the mean over the seeds, and then their range. It takes about an hour on 2 cores.
"""

import argparse
import json
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.deletions import fresh, tasks
from benchmarks.deletions.jobs import Bench, Rows, classes, likelihood, personalised, subjects
from benchmarks.intervals import header, row
from zkunlearn.circuits.machine import cores

_CREDIT = {"name": "credit", "make": tasks.credit}
_DIGITS = {"name": "digits", "make": tasks.digits}
_WRONG = {"name": "wrong-labels", "make": partial(tasks.digits, wrong_share=0.15)}
_CIFAR = {"name": "cifar", "make": tasks.cifar_mlp}
_TRANSFORMER = {"name": "transformer", "make": fresh.fashion_transformer}

JOBS: dict[str, Callable[[Bench], Rows]] = {
    "credit": partial(subjects, **_CREDIT, count=100),
    "credit-copy": partial(subjects, **_CREDIT, count=100, copy=True),
    "digits": partial(subjects, **_DIGITS, count=100),
    "digits-copy": partial(subjects, **_DIGITS, count=100, copy=True),
    "wrong-labels": partial(subjects, **_WRONG, count=50),
    "cifar": partial(subjects, **_CIFAR, count=40),
    "cifar-joint": partial(subjects, **_CIFAR, count=40, joint=True),
    "cifar-thousand": partial(
        subjects, name="cifar", make=partial(tasks.cifar_mlp, each=1000), count=1
    ),
    "cnn": partial(subjects, name="cnn", make=tasks.cifar_cnn, count=1),
    "distilbert": partial(subjects, name="distilbert", make=tasks.distilbert, count=1),
    "narrow-classes": partial(classes, name="narrow", make=tasks.fashion_cnn),
    "resnet-classes": partial(classes, name="resnet", make=tasks.cifar_resnet),
    "personalised": personalised,
    "u-lira-credit": partial(likelihood, **_CREDIT, count=50),
    "u-lira-wrong-labels": partial(likelihood, **_WRONG, count=15),
    "tumours": partial(subjects, name="tumours", make=fresh.tumours, count=100),
    "diabetes": partial(subjects, name="diabetes", make=fresh.diabetes, count=40),
    "transformer": partial(subjects, **_TRANSFORMER, count=20),
    "transformer-classes": partial(classes, **_TRANSFORMER),
    "minilm-head": partial(subjects, name="minilm", make=fresh.minilm_head, count=1),
}


def run(job: str, seed: int, folders: tasks.Folders, keep: Path) -> Rows:
    """One job with one seed, on one core. A result that is in `keep` is not measured again."""
    torch.set_num_threads(1)
    path = keep / f"{job}-{seed}.json"
    if not path.exists():
        with tempfile.TemporaryDirectory() as work:
            bench = Bench(folders, seed, keep, Path(work), Ed25519PrivateKey.generate())
            path.write_text(json.dumps(JOBS[job](bench)))
    return json.loads(path.read_text())


def table(job: str, results: list[Rows]) -> None:
    """Print a row for each figure, and a column for each model."""
    models = list(results[0])
    header(job, *models)
    for figure in dict.fromkeys(name for model in models for name in results[0][model]):
        cells = ([one[model].get(figure) for one in results] for model in models)
        row(figure, *(_cell(values) if None not in values else "" for values in cells))


def _cell(values: list[float]) -> str:
    digits = 3 if max(map(abs, values)) <= 1 else 1
    return f"{fmean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def main() -> None:
    """Run the chosen jobs, one on each core."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, help="has cifar10-train.npz and cifar10-test.npz")
    parser.add_argument("fashion", type=Path, help="has Fashion-MNIST's idx files")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="keep models and results here, and resume")
    given = parser.parse_args()
    folders = tasks.Folders(given.cifar, given.fashion)
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(cores(), spawning) as pool:
        (keep := given.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        started = {
            job: [pool.submit(run, job, seed, folders, keep) for seed in given.seeds]
            for job in given.jobs
        }
        for job, runs in started.items():
            table(job, [one.result() for one in runs])
