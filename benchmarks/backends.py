"""Both backends on the same cores and the same real ViT-B/16 weights, in CPU seconds.

python -m benchmarks.backends FOLDER_WITH_CIFAR10_NPZ    (about 20 minutes on 2 cores)
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import resource
import shutil
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from zkunlearn.circuits.ezkl.builder import Builder
from zkunlearn.circuits.ezkl.columns import Columns, as_hex
from zkunlearn.circuits.ezkl.engine import Engine, make_srs
from zkunlearn.circuits.ezkl.plan import Plan
from zkunlearn.circuits.ezkl.srs import DEFAULT_LOGROWS
from zkunlearn.circuits.mask import Mask
from zkunlearn.circuits.requests import sign_request
from zkunlearn.prover import unlearn
from zkunlearn.prover.enrollment import Layer, commit, write_model
from zkunlearn.prover.fisher import DAMPING, Sketch
from zkunlearn.prover.workspace import Workspace
from zkunlearn.verifier import verify

WIDTH = BLOCKS = 256
RECORDS, MASKED = 288, 0.04
EVERYBODY = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN


def measure_vit(data: Path, work: Path) -> None:
    """Save a corner of one fc1 tensor with its inputs' moments, and 256 blocks with gradients."""
    import torch

    from benchmarks import cifar, vit_speed
    from zkunlearn.unlearning import load_model
    from zkunlearn.unlearning.classifier import Classifier
    from zkunlearn.unlearning.data import Samples
    from zkunlearn.unlearning.fisher import record_gradients
    from zkunlearn.unlearning.layers import choose, recording

    model, (x, y) = load_model(vit_speed.MODEL), cifar.images(data, "train")
    inputs = torch.stack([model.spec.prepare(image) for image in x[:RECORDS]])
    samples = Samples(inputs, torch.from_numpy(vit_speed.IMAGENET[y[:RECORDS]]))
    classifier = Classifier(model.module, inputs)
    layer, size = choose(classifier, ["*.10.*fc1.weight"]), BLOCKS * WIDTH
    with recording(layer) as (moments,):
        each = record_gradients(classifier, layer, [samples])
        gradients = [gradient.flatten()[:size].numpy().copy() for (gradient,) in each]
    weights = layer[0].weight.detach().numpy()
    corner = weights[:WIDTH, :WIDTH]
    np.savez(work / "layer.npz", weights=corner, moments=moments[:, :WIDTH, :WIDTH])
    np.savez(work / "fisher.npz", weights=weights.ravel()[:size].reshape(-1, WIDTH), rows=gradients)


def cpu(action: Callable[[], object]) -> float:
    """Of this process and its children."""
    before = sum(sum(resource.getrusage(who)[:2]) for who in EVERYBODY)
    action()
    return sum(sum(resource.getrusage(who)[:2]) for who in EVERYBODY) - before


def one_layer(weights: np.ndarray) -> onnx.ModelProto:
    """y = x W^T."""
    shape, helper = ["n", WIDTH], onnx.helper
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, shape) for n in "xy")
    node = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1)
    graph = helper.make_graph([node], "g", [x], [y], [onnx.numpy_helper.from_array(weights, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def run_once(work: Path, curvature: str, backend: str) -> dict[str, float]:
    """Enroll, unlearn and verify. ezkl's keys are derived off the clock, and timed apart."""
    given, key = np.load(work / f"{curvature}.npz"), Ed25519PrivateKey.generate()
    space, srs = Workspace(work / "space"), make_srs(DEFAULT_LOGROWS) if backend == "ezkl" else None
    shutil.rmtree(space.root, ignore_errors=True)
    found = {"keys": 0.0}
    derive = Engine.keys

    def timed_keys(engine: Engine, circuit: Any, *, for_proving: bool) -> Path:
        found["keys"] += cpu(lambda: derive(engine, circuit, for_proving=for_proving))
        return derive(engine, circuit, for_proving=for_proving)

    def less_keys(action: Callable[[], object]) -> float:
        return found["keys"] + cpu(action) - found["keys"]

    def enroll() -> None:
        with space.creating() as draft:
            if curvature == "fisher":
                moments = Sketch(work / "sketch", (BLOCKS, WIDTH, WIDTH), DAMPING)
                for row in given["rows"]:
                    moments.add(row)
            else:
                moments = given["moments"]
            tensors = write_model(draft, one_layer(given["weights"]), [Layer("w", 1, moments)])
            commit(draft, tensors, key, [], srs=srs)

    Engine.keys = timed_keys
    try:
        found["enroll"] = less_keys(enroll)
        chain = space.history().enrollment
        (tensor,) = chain.header.tensors
        mask = Mask.of([tensor], [np.random.default_rng(0).random(tensor.view_shape) < MASKED])
        (work / "asked").write_bytes(sign_request(mask, chain.digest, chain.digest, key))
        found["prove"] = less_keys(lambda: unlearn(space.root, work / "asked"))
        found["verify"] = less_keys(lambda: verify(space.evidence, srs=srs and space.srs))
    finally:
        Engine.keys = derive
    found["proofs"] = len(Plan(chain.header).stepping) if srs else 1
    return found | {"size": (space.evidence / "000001-certificate.zku").stat().st_size}


def run_backend(work: Path, curvature: str, backend: str) -> dict[str, float]:
    """For `sumcheck`, the medians of three runs after one that warms it up."""
    runs = [run_once(work, curvature, backend) for _ in range(1 if backend == "ezkl" else 4)][-3:]
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]} | memory()


class Bare:
    """ZK-APEX's circuit for one block, C delta = y, with no ranges and no norms."""

    name = "bare"

    def graph(self, columns: Columns) -> onnx.ModelProto:
        """All three are committed."""
        builder = Builder(columns)
        c, delta, y = (
            builder.committed(n, (WIDTH, k)) for n, k in (("c", WIDTH), ("d", 1), ("y", 1))
        )
        builder.demand_zero(c @ delta - y)
        return builder.model(self.name)


def run_bare(work: Path, logrows: int) -> dict[str, float]:
    """With ezkl in this process, the median of three proofs."""
    from zkunlearn.circuits.ezkl import worker

    rows = np.load(work / "fisher.npz")["rows"][:, :WIDTH].astype(np.float64)
    c = np.rint(rows.T @ rows * 2**22 / np.square(rows).sum()).astype(np.int64)
    delta = np.random.default_rng(0).integers(-(2**20), 2**20, WIDTH)
    engine = Engine(make_srs(logrows))
    cut, salts = engine.columns.cut, engine.columns.fresh_salts
    columns = [as_hex(piece) for v in (c, delta, c @ delta) for piece in cut(v, salts(v.size))]
    found = {"keys": cpu(lambda: engine.keys(Bare(), for_proving=True))}
    keys, proofs = str(engine.keys(Bare(), for_proving=True)), []
    with contextlib.chdir(work):
        Path("srs").write_bytes(engine.srs.data)
        Path("columns.json").write_text(json.dumps(columns))
        times = [cpu(lambda: proofs.append(worker.prove(keys))) for _ in range(3)]
        Path("proofs.json").write_text(json.dumps(proofs[:1]))
        found["verify"] = cpu(lambda: proofs.append(worker.verify(keys)))
    assert proofs[-1] is True
    return found | {"prove": statistics.median(times), "size": len(proofs[0]) // 2} | memory()


def memory() -> dict[str, float]:
    """The larger of this process's peak and a child's."""
    return {"memory": max(resource.getrusage(who).ru_maxrss for who in EVERYBODY) * 1024}


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In a process of its own, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def row(name: str, found: dict[str, float], per: int = 1) -> None:
    """One line of a table."""
    times = [
        f"{found[k] / per:.3g}" if found.get(k) else ""
        for k in ("keys", "enroll", "prove", "verify")
    ]
    sizes = f"{found['memory'] / 1e9:.2f} GB", f"{found['size'] / per / 1e3:.3g} kB"
    print("|", " | ".join([name, *times, *sizes]), "|", flush=True)


def main(data: Path, work: Path) -> None:
    """Print the table."""
    os.environ["ZKUNLEARN_CACHE"], os.environ["EZKL_REPO_PATH"] = [str(work / "cache")] * 2
    shutil.rmtree(work / "cache", ignore_errors=True)
    if not (work / "fisher.npz").exists():
        apart(measure_vit, data, work)
    print("| | Keys | Enroll | Prove | Verify | Memory | Proof |\n|---|---|---|---|---|---|---|")
    row(
        "Fisher, `sumcheck`, a block",
        blocks := apart(run_backend, work, "fisher", "sumcheck"),
        BLOCKS,
    )
    tried = {logrows: apart(run_bare, work, logrows) for logrows in (13, 14, 15)}
    for logrows, found in tried.items():
        row(f"Fisher, ezkl's bare circuit, 2^{logrows} rows", found)
    row("`layer`, `sumcheck`", ours := apart(run_backend, work, "layer", "sumcheck"))
    row("`layer`, `ezkl`", theirs := apart(run_backend, work, "layer", "ezkl"))
    bare = min(found["prove"] for found in tried.values())
    print(f"Proving is {theirs['prove'] / ours['prove']:.0f} times faster for `layer`, ", end="")
    print(f"and {bare * BLOCKS / blocks['prove']:.0f} times for a Fisher block.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="keep the measured ViT in this folder")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.data.resolve(), (given.keep or Path(scratch)).resolve())
