"""WARP's table: six methods with and without it, under U-LiRA and the gradient-difference test.

python -m benchmarks.warp FOLDER_WITH_CIFAR10_NPZ [--shadows 64]    (about 25 minutes for 16)

Each shadow is a small CNN that trains on the retain data and on half of the candidates, and then
unlearns those. It is attacked in turn, by the shadows outside its own pair. It trains on shifted
and flipped images: on a model that memorises all its records, the white-box test finds little.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import cifar
from benchmarks.intervals import header, mean, row
from zkunlearn.attacks.estimates import auc
from zkunlearn.attacks.gradients import distances
from zkunlearn.attacks.likelihood import half, log_ratios
from zkunlearn.attacks.pairs import Pair
from zkunlearn.attacks.reconstruction import invert, quality
from zkunlearn.circuits.machine import cores
from zkunlearn.unlearning import forget
from zkunlearn.unlearning.classifier import Classifier
from zkunlearn.unlearning.data import Samples

RETAIN, CANDIDATES, REFERENCE, EPOCHS = 3000, 120, 60, 15
PUBLISHED = {  # U-LiRA's AUC, the gradient difference's and the test accuracy; then with WARP
    "ngp": ((0.545, 0.642, 80.8), (0.516, 0.614, 79.7)),
    "scrub": ((0.543, 0.700, 81.5), (0.526, 0.657, 81.3)),
    "pgu": ((0.636, 0.659, 80.4), (0.631, 0.533, 80.8)),
    "salun": ((0.572, 0.721, 80.2), (0.565, 0.705, 80.3)),
    "srf-on": ((0.509, 0.670, 81.4), (0.506, 0.629, 81.1)),
    "bad-teacher": ((0.725, 0.938, 81.6), (0.661, 0.907, 81.8)),
}
# 60 forgotten records give the defaults few steps. These were tried on a shadow outside the table.
SETTINGS: dict[str, dict[str, float]] = {
    "ngp": {"epochs": 2, "alpha": 0.8},
    "scrub": {"epochs": 2, "lr": 0.015, "forget_batch_size": 2},
    "pgu": {"epochs": 40},
    "salun": {"epochs": 6, "lr": 0.02},
    "srf-on": {"epochs": 2, "every": 3, "push": 1000},
    "bad-teacher": {"epochs": 5, "lr": 0.001},
}
VARIANTS: dict[str, dict[str, float]] = {
    "": {},
    "+warp": {},
    "+warp, not level": {"warp.level": False, "warp.size": 0.08, "warp.energy": 0.95},
}


class Shadow:
    """One trained model, and its data."""

    def __init__(self, folder: Path, number: int) -> None:
        train, self.test = (Samples(*cifar.tensors(folder, split)) for split in ("train", "test"))
        self.retain, self.reference, self.number = train[:RETAIN], train[-REFERENCE:], number
        self.candidates, self.inside = train[RETAIN:][:CANDIDATES], half(CANDIDATES, number)
        self.forget, self.unseen = self.candidates[self.inside], self.candidates[~self.inside]
        data = Samples.joined([self.retain, self.forget]).pair
        self.before = Classifier(cifar.train(data, number, EPOCHS, augmented=True), train.x)

    def unlearned(self, name: str, gone: Samples, settings: dict[str, float]) -> Pair:
        """The models before and after."""
        data = self.before.model, gone.pair, self.retain.pair
        after = forget(name, *data, settings=settings, max_drop=1, seed=self.number).model
        names = [name for name, _ in after.named_parameters()]
        return Pair(self.before, Classifier(after, gone.x), names)

    def measured(self, pair: Pair) -> dict[str, object]:
        """The candidates' log-odds, the white-box AUC, and the accuracies."""
        margins = pair.after.margins(self.candidates, "")
        return {
            "log_odds": margins.log_odds.numpy(),
            "white": auc(*distances(pair, self.reference, self.forget, self.unseen)).value,
            "forget": float(margins.right[self.inside].double().mean()),
            "test": pair.after.margins(self.test, "").accuracy,
        }

    def reconstructed(self, name: str, settings: dict[str, float]) -> dict[str, float]:
        """The attack's best case: one record is unlearned."""
        one, span = self.forget[:1], (float(self.retain.x.min()), float(self.retain.x.max()))
        pair = self.unlearned(name, one, settings)
        return quality(one.x, invert(pair, one, self.retain, span), span)


def run_shadow(folder: Path, number: int) -> dict[str, dict]:
    """Every method on one shadow."""
    torch.set_num_threads(1)
    shadow, found = Shadow(folder, number), {}
    for method, settings in SETTINGS.items():
        for variant, more in VARIANTS.items():
            name, own = method + variant.partition(",")[0], settings | more
            result = shadow.measured(shadow.unlearned(name, shadow.forget, own))
            result |= shadow.reconstructed(name, own) if method == "ngp" else {}
            found[method + variant] = result
    sets = {"forget": shadow.forget, "test": shadow.test}
    return found | {"before": {k: shadow.before.margins(v, "").accuracy for k, v in sets.items()}}


def black_box(runs: list[dict]) -> list[float]:
    """U-LiRA's AUC on each shadow."""
    seen = torch.tensor(np.array([run["log_odds"] for run in runs]))
    inside, found = torch.stack([half(CANDIDATES, k) for k in range(len(runs))]), []
    for k in range(len(runs)):
        others = torch.arange(len(runs)) // 2 != k // 2
        ratios = log_ratios(seen[k], seen[others], inside[others])
        found.append(auc(ratios[inside[k]], ratios[~inside[k]]).value)
    return found


def main(folder: Path, count: int) -> None:
    """Print the tables."""
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        shadows = list(pool.map(partial(run_shadow, folder), range(count)))

    def column(name: str, key: str) -> list[float]:
        return [shadow[name][key] for shadow in shadows]

    def average(variant: str, key: str) -> np.ndarray:
        return np.array([np.mean(column(method + variant, key)) for method in PUBLISHED])

    print("Before:", *(f"{key} {mean(column('before', key))}" for key in ("forget", "test")))
    header("", "U-LiRA", "Gradient difference", "Forget %", "Test %", "Published")
    for method, (plain, warped) in PUBLISHED.items():
        for variant in VARIANTS:
            name = method + variant
            attacks = black_box([shadow[name] for shadow in shadows]), column(name, "white")
            accuracies = (mean(column(name, key)) for key in ("forget", "test"))
            theirs = "{:.3f}, {:.3f}, {}".format(*(warped if variant else plain))
            row(name, *(mean(own, 3, 1) for own in attacks), *accuracies, theirs)
    header("Mean", "White-box advantage", "Forget %", "Test %", "NGP's PSNR, dB", "SSIM")
    for variant in VARIANTS:
        row(
            variant or "plain",
            f"{np.abs(average(variant, 'white') - 0.5).mean():.3f}",
            *(f"{100 * average(variant, key).mean():.1f}" for key in ("forget", "test")),
            *(mean(column(f"ngp{variant}", key), 2, 1) for key in ("psnr", "ssim")),
        )
    print("Published PSNR and SSIM: 10.74 and 0.12; with WARP, 7.38 and 0.08")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shadows", type=int, default=16)
    given = parser.parse_args()
    main(given.data, given.shadows)
