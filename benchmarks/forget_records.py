"""Forget 1% of a small CNN's training records with default settings, beside retraining.

python -m benchmarks.forget_records FOLDER_WITH_CIFAR10_NPZ    (about 4 minutes on 2 cores)
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sklearn.metrics import roc_auc_score

from benchmarks import cifar
from zkunlearn.prover import unlearn
from zkunlearn.unlearning import Released, enroll, request
from zkunlearn.verifier import verify

TRAINING, FORGOTTEN, RETRAINED = 9000, 90, 3
Run = Callable[[torch.Tensor], torch.Tensor]


@torch.no_grad()
def row(name: str, run: Run, forget: cifar.Pair, test: cifar.Pair) -> str:
    """Forget accuracy and loss-attack AUC with one standard error, and test accuracy."""
    logits = [run(x).double() for x, _ in (forget, test)]
    pairs = list(zip(logits, (forget[1], test[1]), strict=True))
    accuracy, test_accuracy = (float((z.argmax(1) == y).double().mean()) for z, y in pairs)
    losses = torch.cat(
        [torch.nn.functional.cross_entropy(z, y, reduction="none") for z, y in pairs]
    )
    members, others = len(forget[1]), len(test[1])
    auc = roc_auc_score([1] * members + [0] * others, -losses)
    accuracy_error = math.sqrt(accuracy * (1 - accuracy) / members)
    auc_error = math.sqrt((members + others + 1) / (12 * members * others))  # with no signal
    cells = f"{accuracy:.1%} ± {100 * accuracy_error:.1f}", f"{auc:.3f} ± {auc_error:.3f}"
    return f"| {name} | {cells[0]} | {cells[1]} | {test_accuracy:.2%} |"


def main(data: Path, work: Path) -> None:
    """Print the table."""
    (x, y), test = cifar.tensors(data, "train"), cifar.tensors(data, "test")
    x, y = x.roll(-5000, 0), y.roll(-5000, 0)  # other records than the search was developed on
    spans = slice(FORGOTTEN), slice(FORGOTTEN, TRAINING), slice(TRAINING, None)
    forget, retain, holdout = ((x[span], y[span]) for span in spans)
    model, key = cifar.train((x[:TRAINING], y[:TRAINING]), seed=10), Ed25519PrivateKey.generate()
    evidence, release, asked = work / "space/evidence", work / "space/release", work / "request.zku"
    enroll(model, retain, work / "space", key=key)
    print("| | Forget accuracy | Loss-attack AUC | Test accuracy |\n|---|---|---|---|")
    print(row("Before", Released(release).logits, forget, test))
    made = request(evidence, model, forget, retain, asked, holdout=holdout, key=key)
    unlearn(work / "space", asked)
    verify(evidence, request=asked, release=release)
    print(row(f"After ({made.fraction:.2%} mask)", Released(release).logits, forget, test))
    for seed in range(10, 10 + RETRAINED):
        print(row(f"Retrained, seed {seed}", cifar.train(retain, seed), forget, test))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().data, Path(scratch))
