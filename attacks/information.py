"""Marginal mutual information (Xu and Strohmer, 2025), which needs no retrained model.

A fair coin Z says whether an input is from the retain data alone, or from it and the forget data
together. The estimate of I(output; Z) puts outputs in bins, so it is a lower bound: it can show a
leak, and cannot show that there is none. Even unseen records look unlike the retain data, which the
model was trained on, so a leak is an I that differs from what unseen records give in their place.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.special import rel_entr

from ..unlearning.classifier import Classifier
from ..unlearning.margins import class_scores
from .case import Case
from .estimates import LEVEL, Reading, compare, exactly
from .findings import Result, Status
from .judging import conclude, most
from .standard import confidence

_QUANTILES = (0.02, 0.1, 0.3, 0.6, 0.9)  # of the retain data's confidence
_DRAWS = 10_000
_ODDS_EPSILON = 1.0


def mutual_information(retain: np.ndarray, forget: np.ndarray, share: float) -> np.ndarray:
    """In nats, from counts of each bin along the last axis. `share` is the forget data's."""
    alone, added = (counts / counts.sum(axis=-1, keepdims=True) for counts in (retain, forget))
    mixed = (1 - share) * alone + share * added
    middle = (alone + mixed) / 2
    return (rel_entr(alone, middle) + rel_entr(mixed, middle)).sum(axis=-1) / 2


def estimate(retain: np.ndarray, forget: np.ndarray, share: float) -> float:
    """The same, less the bias of small samples, which shuffling the two groups together shows."""
    shuffled = _redrawn(retain + forget, forget.sum())
    bias = mutual_information(retain + forget - shuffled, shuffled, share).mean()
    return max(float(mutual_information(retain, forget, share) - bias), 0)


def readings(nats: float) -> dict[str, float]:
    """What this I would bound, were it the true one: by Pinsker's inequality, and the paper's."""
    within = 1 - math.sqrt(2 * nats) / math.tanh(_ODDS_EPSILON / 2)
    return {
        "nats": nats,
        "total_variation": min(math.sqrt(2 * nats), 1),
        "odds_within_e": max(within, 0),
    }


def information(case: Case) -> Result:
    """Values are shares of the most that this much forget data could give."""
    case.need_unseen()
    share = case.counts.forget / (case.counts.forget + case.counts.retain)
    largest = float(mutual_information(np.array([1, 0]), np.array([0, 1]), share))

    def run(model: Classifier) -> tuple[Reading, Reading, float]:
        retain, forget, unseen = _binned(case, model)
        found = float(mutual_information(retain, forget, share)) / largest
        null = mutual_information(retain, _redrawn(forget + unseen, forget.sum()), share) / largest
        low, middle, high = np.quantile(null, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2]).tolist()
        return exactly(found), Reading(middle, low, high), estimate(retain, forget, share)

    after, original, retrained = case.each(run)
    shifted = most([compare(*clean[:2]) != 0 for clean in retrained])
    result = conclude(
        0 if shifted else abs(compare(*after[:2])),
        len(case.forget),
        works=compare(*original[:2]) != 0,
        shifted=shifted,
        excludes_material=True,  # more records would not help: a lower bound excludes nothing
        excludes_control=True,
    )
    if result.status == Status.NONE:
        result = replace(result, reason="it works on its control, but cannot rule a leak out")
    return replace(
        result,
        after=after[0],
        original=original[0],
        unseen=after[1],
        retrained=[found for found, _, _ in retrained],
        details=readings(after[2]),
    )


def _binned(case: Case, model: Classifier) -> list[np.ndarray]:
    """Counts by confidence, and by whether the retain data lacks the predicted class."""
    sets = case.retain, case.forget, case.unseen
    logits = [class_scores(model.logits(own, "Scoring").double()) for own in sets]
    sure = [confidence(scores, own.y) for scores, own in zip(logits, sets, strict=True)]
    edges, size = sure[0].quantile(torch.tensor(_QUANTILES).double()), len(_QUANTILES) + 1
    kept = torch.tensor(sorted(case.sources[1].classes))
    bins = [
        torch.bucketize(level, edges) + size * ~torch.isin(scores.argmax(dim=1), kept)
        for level, scores in zip(sure, logits, strict=True)
    ]
    return [own.bincount(minlength=2 * size).numpy() for own in bins]


def _redrawn(pool: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(0).multivariate_hypergeometric(pool, count, _DRAWS)
