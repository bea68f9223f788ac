"""Enroll, unlearn and verify ViT-B/16 at a 4% mask, beside ZK-APEX's published figures.

python -m benchmarks.vit_speed FOLDER_WITH_CIFAR10_NPZ
"""

import argparse
import os
import re
import shutil
import statistics
import tempfile
from pathlib import Path
from timeit import timeit

import numpy as np
from py_arkworks_bls12381 import G1Point, Scalar

from benchmarks import cifar
from benchmarks.measure import Run, random_request, zkunlearn
from zkunlearn.circuits.sumcheck.group import generators
from zkunlearn.prover.sumcheck.commit import commit_rows

MODEL = "google/vit-base-patch16-224"
CAT, IMAGENET_CAT = 3, 281
# ImageNet classes that stand in for CIFAR-10's, so that the mask comes from real gradients.
IMAGENET = np.array([404, 817, 13, IMAGENET_CAT, 352, 207, 30, 339, 510, 867])


def prepare(data: Path, work: Path) -> Run:
    """Enroll the model, and make the request."""
    x, y = cifar.images(data, "train")
    for name, rows in (("calibration", y >= 0), ("forget", y == CAT), ("retain", y != CAT)):
        count = {"calibration": 64, "forget": 8, "retain": 16}[name]
        np.savez(work / f"{name}.npz", x=x[rows][:count], y=IMAGENET[y[rows][:count]])
    zkunlearn("keygen", work / "key")
    enrolled = zkunlearn(
        *("enroll", MODEL, "--calibration", work / "calibration.npz", "--editable", "*.fc1.weight"),
        *("--workspace", work / "enrolled", "--key", work / "key"),
    )
    zkunlearn(
        *("request", work / "enrolled/evidence", "--model", MODEL, "--fraction", 0.04),
        *("--forget", work / "forget.npz", "--retain", work / "retain.npz"),
        *("--out", work / "request.zku", "--key", work / "key"),
    )
    return enrolled


def commit_floor() -> str:
    """Microseconds for each 19-bit entry of a row: our kernel's, and the curve library's."""
    rows, basis = np.random.default_rng(0).integers(0, 2**19, (64, 8192)), generators(8192).columns
    commit_rows(rows[:1], 8192)
    ours = timeit(lambda: commit_rows(rows, 8192), number=1) / rows.size
    scalars = [Scalar(value) for value in rows[0].tolist()]
    theirs = timeit(lambda: G1Point.multiexp_unchecked(basis, scalars), number=16) / 16 / 8192
    return f"{1e6 * ours:.2f} us a weight; the library, given its scalars: {1e6 * theirs:.2f} us"


def summary(runs: list[Run]) -> str:
    """The median time, with the range."""
    times = [run.seconds for run in runs]
    cpu = statistics.median(run.cpu_seconds for run in runs)
    spread = f"{min(times):.1f} to {max(times):.1f}"
    return f"{statistics.median(times):.1f} s ({spread}; {cpu:.1f} CPU s)"


def main(data: Path, work: Path, repeats: int) -> None:
    """Print the table."""
    os.environ["ZKUNLEARN_CACHE"] = str(work / "cache")
    zkunlearn("demo")  # compiles the kernels
    enrolled, space = prepare(data, work), work / "space"
    unlearned, verified, opened = [], [], []
    for _ in range(repeats):
        shutil.rmtree(space, ignore_errors=True)
        shutil.copytree(work / "enrolled", space)
        unlearned.append(zkunlearn("unlearn", space, work / "request.zku"))
        verified.append(zkunlearn("verify", space / "evidence", "--no-cache"))
        opened.append(
            zkunlearn("verify", space / "evidence", "--no-cache", "--release", space / "release")
        )
    sizes = {file.name: f"{file.stat().st_size / 1e6:.2f} MB" for file in space.glob("evidence/*")}
    again = [zkunlearn("verify", space / "evidence") for _ in range(2)][-1]
    shutil.rmtree(space)
    sparse = zkunlearn(
        "unlearn",
        space,
        random_request(shutil.copytree(work / "enrolled", space), work / "key", 1e-6),
    )
    committing = re.findall(r"took ([\d.]+ s)", enrolled.output)[0]
    rows = [
        ("`unlearn`", "7,200 s", summary(unlearned)),
        ("its peak memory", "0.7 GB", f"{max(run.gigabytes for run in unlearned):.2f} GB"),
        ("`verify`", "600 s", summary(verified)),
        ("`verify --release`", "not given", summary(opened)),
        ("`verify`, a second time", "not given", summary([again])),
        ("`unlearn`, about 28 masked weights", "not given", summary([sparse])),
        ("committing, on one core", "not given", commit_floor()),
        ("certificate", "401.5 MB", sizes["000001-certificate.zku"]),
        ("enrollment", "not given", sizes["enrollment.zku"]),
        ("request", "not given", sizes["000001-request-1.zku"]),
        ("`enroll`, without export and calibration", "not given", committing),
        ("`enroll`, whole", "not given", f"{enrolled.seconds:.1f} s, {enrolled.gigabytes:.1f} GB"),
    ]
    print(unlearned[0].output.splitlines()[0], "\n\n| | ZK-APEX | zkunlearn |\n|---|---|---|")
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="keep the files in this new folder")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        main(given.data, folder, given.repeats)
