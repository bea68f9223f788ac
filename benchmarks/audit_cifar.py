"""Audit a certified small CNN on CIFAR-10, for a class and for 1% of the records.

python -m benchmarks.audit_cifar FOLDER_WITH_CIFAR10_NPZ [--shadows N] [--out DIR]
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks import cifar
from zkunlearn.attacks import audit_release, table, write_report
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import Released, enroll, request

TRAINING, CAT = 9000, 3


def train(x: torch.Tensor, y: torch.Tensor, seed: int) -> torch.nn.Module:
    """The recipe."""
    return cifar.train((x, y), seed)


def main(data: Path, work: Path, shadows: int) -> None:
    """Print both tables."""
    (x, y), test = cifar.tensors(data, "train"), cifar.tensors(data, "test")
    x, y, holdout = x[:TRAINING], y[:TRAINING], (x[TRAINING:], y[TRAINING:])
    model, key = train(x, y, 100), Ed25519PrivateKey.generate()
    for name, rows in (("records", torch.arange(TRAINING) < TRAINING // 100), ("class", y == CAT)):
        forget, retain, space = (x[rows], y[rows]), (x[~rows], y[~rows]), work / name
        enroll(model, x[TRAINING // 100 :], space, key=key)
        made = request(space, None, forget, retain, space / "asked", holdout=holdout, key=key)
        staying = test[1] != (CAT if name == "class" else -1)
        kept = test[0][staying], test[1][staying]
        before = Released(space / "release").accuracy(kept)
        unlearn(space, space / "asked")
        after, started = Released(space / "release").accuracy(kept), time.perf_counter()
        audit_release(space, model, forget, retain, test)
        default = time.perf_counter() - started
        found = audit_release(space, model, forget, retain, test, train=train, shadows=shadows)
        write_report(found, work / f"{name}.html", title=f"a CIFAR-10 CNN ({name})")
        attacking = sum(f.seconds for f in found.findings[1:] if f.attack.name != "u-lira")
        print(f"\n{name}: {made.fraction:.2%} mask; test accuracy {before:.1%} -> {after:.1%}")
        print(
            f"The default audit: {default:.0f} s. With controls, less training: {attacking:.0f} s"
        )
        print(*table(found), sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shadows", type=int, default=6)
    parser.add_argument("--out", type=Path, help="keep the reports in this new folder")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.data, given.out or Path(scratch), given.shadows)
