"""A data market: contributors put records, a model trains on them, and one contributor leaves.

python examples/market.py OUT
"""

import io
import sys
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

from zkunlearn.circuits.keys import keygen
from zkunlearn.ledger import Ledger, NewRecord, Recipe, check_receipt
from zkunlearn.prover.settling import settle
from zkunlearn.unlearning import enroll, save_weights
from zkunlearn.unlearning.erasing import make_request


def network() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))


def npz(x: np.ndarray, y: np.ndarray) -> bytes:
    np.savez(file := io.BytesIO(), x=x, y=y)
    return file.getvalue()


def main(out: Path) -> None:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x, y = (digits.data[order] / 16).astype(np.float32), digits.target[order]
    with Ledger.create(out / "ledger", maker=make_request) as ledger:
        # Ten contributors put 30 images each. Each keeps the openings of their own records.
        batch = [NewRecord(f"contributor-{k % 10}", npz(x[k], y[k])) for k in range(300)]
        openings = ledger.put_batch(batch)

        # The operator trains on an export and on data of their own, and enrolls the model.
        dataset = ledger.export(out / "export")
        samples = [dict(np.load(file)) for file in sorted((out / "export").iterdir())]
        inputs = torch.from_numpy(np.stack([*(s["x"] for s in samples), *x[300:700]]))
        labels = torch.from_numpy(np.stack([*(s["y"] for s in samples), *y[300:700]]))
        torch.manual_seed(0)
        model = network()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(200):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        keygen(out / "key")
        enroll(model, x[300:700], out / "workspace", key=out / "key")

        # The registration says what the model was trained on, and how to make its requests.
        save_weights(model, out / "weights.safetensors")
        (out / "retain.npz").write_bytes(npz(x[300:700], y[300:700]))
        (out / "holdout.npz").write_bytes(npz(x[700:], y[700:]))
        recipe = Recipe(
            model=f"{__file__}:network",
            weights=f"{out}/weights.safetensors",
            retain=f"{out}/retain.npz",
            holdout=f"{out}/holdout.npz",
            key=f"{out}/key",
            workspace=f"{out}/workspace",
        )
        ledger.register(out / "workspace/evidence", [dataset.id], recipe)

        # One contributor leaves: request, shred, then unlearn and log the certificate.
        receipt = settle(ledger, ledger.shred(subject="contributor-4"))
    print(check_receipt(receipt, out / "ledger/log.pub", openings[4]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
