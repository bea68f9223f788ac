"""Shares and AUCs with their intervals."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.stats import rankdata

# An audit makes about ten tests. At this level, a clean model passes all of them 19 times in 20.
LEVEL, Z = 0.995, 2.807
FALSE_POSITIVE_RATES = (0.01, 0.001)
_ROC_POINTS = 40


@dataclass(frozen=True)
class Reading:
    """A value from 0 to 1, with its interval."""

    value: float
    low: float
    high: float
    true_positives: dict[str, float] = field(default_factory=dict)  # by false-positive rate
    roc: list[tuple[float, float]] = field(default_factory=list)


def share(hits: torch.Tensor) -> Reading:
    """With Wilson's interval."""
    count, value = len(hits), float(hits.double().mean())
    middle = (value + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * math.sqrt(value * (1 - value) / count + Z**2 / (4 * count**2)) / (1 + Z**2 / count)
    return Reading(value, max(min(middle - half, value), 0), min(max(middle + half, value), 1))


def auc(members: torch.Tensor, others: torch.Tensor) -> Reading:
    """The chance that a member scores higher, with Newcombe's score interval and the ROC curve."""
    inside, outside = (scores.detach().double().numpy() for scores in (members, others))
    n, m = len(inside), len(outside)
    value = float((rankdata(np.r_[inside, outside])[:n].sum() - n * (n + 1) / 2) / (n * m))
    a, mean = np.linspace(0, 1, 10_001), (n + m) / 2 - 1
    variance = a * (1 - a) * (1 + mean * ((1 - a) / (2 - a) + a / (1 + a))) / (n * m)
    plausible = np.r_[a[(a - value) ** 2 <= Z**2 * variance], value]

    thresholds = np.r_[np.sort(outside)[::-1], -np.inf]

    def true_positives(rate: float) -> float:
        return float((inside > thresholds[int(rate * m + 1e-9)]).mean())

    rates = {f"{rate:.1%}": true_positives(rate) for rate in FALSE_POSITIVE_RATES if rate * m >= 1}
    roc = [(float(rate), true_positives(rate)) for rate in np.geomspace(1 / m, 1, _ROC_POINTS)]
    return Reading(value, float(plausible.min()), float(plausible.max()), rates, roc)


def compare(first: Reading, second: Reading) -> int:
    """1 if the first is larger beyond both errors, -1 if it is smaller, and otherwise 0."""
    for sign, high, low in ((1, first, second), (-1, second, first)):
        if high.value - low.value > math.hypot(high.value - high.low, low.high - low.value):
            return sign
    return 0


def across_seeds(readings: list[Reading]) -> Reading:
    """The mean of several models' readings. Its interval covers their spread, and their own."""
    value = float(np.mean([reading.value for reading in readings]))
    return Reading(value, min(r.low for r in readings), max(r.high for r in readings))


def exactly(value: float) -> Reading:
    """A value without error."""
    return Reading(value, value, value)
