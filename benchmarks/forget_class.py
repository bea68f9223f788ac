"""Forget one CIFAR-10 class from ViT-B/16 with default settings, and measure the release.

python -m benchmarks.forget_class FOLDER_WITH_CIFAR10_NPZ    (about 40 minutes on 2 cores)
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks import cifar
from benchmarks.measure import zkunlearn
from zkunlearn.unlearning import Released, load_model, read_data, save_weights

HEAD_RECORDS, CALIBRATION_RECORDS = 1000, 256


@torch.no_grad()
def fit_head(x: np.ndarray, y: np.ndarray, out: Path) -> None:
    """Save ViT-B/16 with a linear head for CIFAR-10, fitted on its frozen features."""
    model = load_model("google/vit-base-patch16-224")
    batches = (model.spec.processor(list(b), return_tensors="pt") for b in np.split(x, len(x) // 8))
    features = torch.cat([model.module.vit(**batch).last_hidden_state[:, 0] for batch in batches])
    fitted = LogisticRegression(C=0.1, max_iter=2000).fit(features, y)
    head = torch.nn.Linear(features.shape[1], 10)
    head.weight.copy_(torch.from_numpy(fitted.coef_))
    head.bias.copy_(torch.from_numpy(fitted.intercept_))
    model.module.classifier, model.module.config.num_labels = head, 10
    save_weights(model.module, out)


def accuracies(work: Path) -> list[float]:
    """The release's accuracy on the test images of the class, and of the others."""
    released = Released(work / "space/release")
    files = (read_data(work / f"test-{name}.npz") for name in ("forget", "retain"))
    return [released.accuracy(file.labelled(released.spec(), {})) for file in files]


def main(data: Path, work: Path, forgotten: int) -> None:
    """Print the table."""
    x, y = cifar.images(data, "train")
    fit_head(x[:HEAD_RECORDS], y[:HEAD_RECORDS], work / "model")
    np.savez(work / "calibration.npz", x=x[:CALIBRATION_RECORDS])
    for split in ("train", "test"):
        x, y = cifar.images(data, split)
        for name, rows in (("forget", y == forgotten), ("retain", y != forgotten)):
            np.savez(work / f"{split}-{name}.npz", x=x[rows], y=y[rows])
    space, key, asked = work / "space", work / "key", work / "request.zku"
    zkunlearn("keygen", key)
    zkunlearn(
        *("enroll", work / "model", "--calibration", work / "calibration.npz"),
        *("--workspace", space, "--key", key),
    )
    requested = zkunlearn(
        *("request", space, "--model", work / "model", "--out", asked, "--key", key),
        *("--forget", work / "train-forget.npz", "--retain", work / "train-retain.npz"),
    )
    print(requested.output, f"{requested.seconds:.0f} s, {requested.gigabytes:.1f} GB", flush=True)
    before = accuracies(work)
    zkunlearn("unlearn", space, asked)
    zkunlearn("verify", space / "evidence", "--request", asked, "--release", space / "release")
    print("\n| | Forget accuracy | Retain accuracy |\n|---|---|---|")
    for name, (forget, retain) in (("Before", before), ("After", accuracies(work))):
        print(f"| {name} | {forget:.1%} | {retain:.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--forget", type=int, default=3, help="the class; 3 is the cats")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.data, Path(scratch), given.forget)
