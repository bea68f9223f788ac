"""Checks that a model and its data can be what a request takes them for."""

import math

import torch

from ...circuits.errors import InputError
from ..data import Samples
from ..signing import record_digests
from .job import LEAST_JUDGES, Job
from .scoring import Scoring, read, rightness

_LOOKED_AT = 1024  # retained records, at most
_SURE = 3.0  # standard errors
_SAME_DATA = 0.9  # of the holdout records
_STRANGER_ODDS = 1000  # against the forget records having been trained on
_RANK_BINS = 4


def check_holdout(job: Job) -> None:
    """Refuse holdout data that is the retain data again. It would make every record look unseen."""
    if job.unseen is None:
        return
    retained = set(record_digests(job.retain.x))
    unseen = record_digests(job.unseen.x[:_LOOKED_AT])
    repeats_itself = len(retained) < _SAME_DATA * len(job.retain)  # as a table of few values does
    if not repeats_itself and sum(d in retained for d in unseen) >= _SAME_DATA * len(unseen):
        raise InputError(
            "the holdout records are in the retain data; give ones that were never used"
        )


def check_copy(job: Job) -> None:
    """Refuse a copy that cannot be the model that was trained on single records.

    Such a copy, as the base or an untrained model, would show them as forgotten already.
    """
    if job.whole_class or job.classifier.causal:
        return
    advice = "give the enrolled model's weights, or give the workspace in the place of its evidence"
    retained = job.probes[: min(_LOOKED_AT, 2 * job.round_size)]
    reading = read(job.classifier, retained, "Checking the copy")
    gains = reading.right - rightness(reading.outputs, retained.y.roll(1, dims=0))
    error = float(gains.std(correction=0)) / math.sqrt(len(gains))
    if len(gains) >= 3 * LEAST_JUDGES and gains.mean() <= _SURE * error:
        raise InputError(
            f"your copy does no better than chance on the retain data ({reading.accuracy:.1%}), so "
            f"it was not trained on it; check the labels, {advice}"
        )
    if job.regression or job.unseen is None or min(len(retained), len(job.unseen)) < LEAST_JUDGES:
        return

    def scores(samples: Samples) -> torch.Tensor:
        outputs = read(job.classifier, samples, "Checking the copy").outputs
        return Scoring(causal=False).of(outputs, samples.y)

    inside = Scoring(causal=False).of(reading.outputs, retained.y)
    if _log_odds_of_strangers(scores(job.forget), inside, scores(job.unseen)) > math.log(
        _STRANGER_ODDS
    ):
        raise InputError(
            "your copy knows the retain data, but scores the forget records as it does unseen "
            f"ones, so it was not trained on them; {advice}"
        )


def _log_odds_of_strangers(
    forget: torch.Tensor, inside: torch.Tensor, outside: torch.Tensor
) -> float:
    """How much likelier the forget scores are among unseen records than among retained ones.

    One person's records are alike, and a few can be harder than all that are retained. So the
    bins are wide, and each record counts for a bounded amount.
    """
    edges = outside.quantile(torch.arange(1, _RANK_BINS) / _RANK_BINS)

    def log_shares(scores: torch.Tensor) -> torch.Tensor:
        counts = torch.bucketize(scores, edges).bincount(minlength=_RANK_BINS)
        return (0.8 * counts / len(scores) + 0.2 / _RANK_BINS).log()

    if (forget > 0).double().mean() >= (inside > 0).double().mean():
        return -math.inf  # the copy gets them right as often as those that it was trained on
    return float((log_shares(outside) - log_shares(inside))[torch.bucketize(forget, edges)].sum())
