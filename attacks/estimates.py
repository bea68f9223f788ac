"""Shares and AUCs with their intervals."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.stats import hypergeom, rankdata

# An audit makes the equivalent of 16 two-sided tests: one for each attack, two more for the mapping
# attack's six one-sided ones, and one for single records. At this level, a clean model raises an
# alarm in any of them at most once in 20 audits.
LEVEL, Z = 0.997, 2.968
# Ruling a leak out takes a bound on each side that holds 19 times in 20. A model must clear every
# such bound to pass, so more attacks make a wrong pass rarer, and this level needs no correction.
BOUND_LEVEL, BOUND_Z = 0.95, 1.645
FALSE_POSITIVE_RATES = (0.01, 0.001)
_ROC_POINTS = 40


@dataclass(frozen=True)
class Reading:
    """A share, an AUC or a difference between two of them, with its interval."""

    value: float
    low: float
    high: float
    true_positives: dict[str, float] = field(default_factory=dict)  # by false-positive rate
    roc: list[tuple[float, float]] = field(default_factory=list)


def share(hits: torch.Tensor, z: float = Z) -> Reading:
    """The share of the records that are hits, with an interval of `z` standard errors."""
    return wilson(float(hits.double().mean()), len(hits), z)


def wilson(value: float, count: float, z: float) -> Reading:
    """Wilson's interval for a share of `count` records. A weighted count need not be whole."""
    middle = (value + z**2 / (2 * count)) / (1 + z**2 / count)
    half = z * math.sqrt(value * (1 - value) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return Reading(value, max(min(middle - half, value), 0), min(max(middle + half, value), 1))


def auc(members: torch.Tensor, others: torch.Tensor, z: float = Z) -> Reading:
    """The chance that a member scores higher, with Newcombe's score interval and the ROC curve."""
    inside, outside = (scores.detach().double().numpy() for scores in (members, others))
    n, m = len(inside), len(outside)
    value = float((rankdata(np.r_[inside, outside])[:n].sum() - n * (n + 1) / 2) / (n * m))
    a, mean = np.linspace(0, 1, 10_001), (n + m) / 2 - 1
    variance = a * (1 - a) * (1 + mean * ((1 - a) / (2 - a) + a / (1 + a))) / (n * m)
    plausible = np.r_[a[(a - value) ** 2 <= z**2 * variance], value]

    thresholds = np.r_[np.sort(outside)[::-1], -np.inf]

    def true_positives(rate: float) -> float:
        return float((inside > thresholds[int(rate * m + 1e-9)]).mean())

    rates = {f"{rate:.1%}": true_positives(rate) for rate in FALSE_POSITIVE_RATES if rate * m >= 1}
    roc = [(float(rate), true_positives(rate)) for rate in np.geomspace(1 / m, 1, _ROC_POINTS)]
    return Reading(value, float(plausible.min()), float(plausible.max()), rates, roc)


def difference(first: Reading, second: Reading) -> Reading:
    """The first reading less the second, with an interval that combines both errors."""
    value = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return Reading(value, value - below, value + above)


def compare(first: Reading, second: Reading) -> int:
    """1 if the first is larger beyond both errors, -1 if it is smaller, and otherwise 0."""
    gap = difference(first, second)
    return int(gap.low > 0) - int(gap.high < 0)


def compare_hits(first: torch.Tensor, second: torch.Tensor) -> int:
    """The same for two sets of hits, by Fisher's exact test.

    Comparing their intervals would raise too many alarms where records are few and misses rare.
    """
    hits, other_hits = (round(float(own.double().sum())) for own in (first, second))
    draw = len(first) + len(second), hits + other_hits, len(first)
    tail = (1 - LEVEL) / 2
    return int(hypergeom.sf(hits - 1, *draw) < tail) - int(hypergeom.cdf(hits, *draw) < tail)


def across_seeds(readings: list[Reading]) -> Reading:
    """The mean of several models' readings. Its interval covers their spread, and their own."""
    value = float(np.mean([reading.value for reading in readings]))
    return Reading(value, min(r.low for r in readings), max(r.high for r in readings))


def exactly(value: float) -> Reading:
    """A value without error."""
    return Reading(value, value, value)
