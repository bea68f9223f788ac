"""Checks that a model and its data can be what a request takes them for."""

import math
from collections.abc import Sequence

import torch

from ...circuits.errors import InputError
from ..classifier import Classifier
from ..data import Samples
from ..layers import Editable
from ..trained import untrained_names
from .job import LEAST_JUDGES, Job
from .scoring import Reading, Scoring, read, rightness

_LOOKED_AT = 1024  # retained records, at most
_SURE = 3.0  # standard errors
_MEMORISING = 0.995  # a copy that gets this share of the retain data right has memorised it
_STRANGER_ODDS = 1000  # against the forget records having been trained on
_SAME_MODEL = 0.3  # of the outputs' spread: as far as earlier edits may have moved them
_RANK_BINS = 4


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
    if (
        not job.regression
        and len(retained) >= 3 * LEAST_JUDGES
        and _strangers(job, retained, reading)
    ):
        raise InputError(
            "your copy knows the retain data, but scores the forget records as it does unseen "
            f"ones, so it was not trained on them; {advice}"
        )


def check_base(job: Job, base: Classifier, editables: Sequence[Editable]) -> None:
    """Refuse a base that is the trained model. It would vouch for all that the model memorised."""
    ours, theirs = job.classifier.model, base.model
    fixed = {name for name, _ in ours.named_parameters()} - {e.name for e in editables}
    if base.outputs != job.classifier.outputs or not fixed <= untrained_names(ours, theirs):
        return
    some = Samples.joined([job.forget[: job.round_size], job.probes[: job.round_size]])
    first, second = (read(m, some, "Checking the base").outputs for m in (job.classifier, base))
    if (first - second).norm() <= _SAME_MODEL * (first - first.mean(dim=0)).norm():
        raise InputError("--base computes what the model does; give the model from before training")


def _strangers(job: Job, retained: Samples, reading: Reading) -> bool:
    """Whether the forget records score as no records would that the copy was trained on."""

    def scores(samples: Samples) -> torch.Tensor:
        outputs = read(job.classifier, samples, "Checking the copy").outputs
        return Scoring(causal=False).of(outputs, samples.y)

    forget = scores(job.forget)
    if reading.accuracy >= _MEMORISING and (forget < 0).double().mean() >= 0.5:
        return True
    if job.unseen is None or len(job.unseen) < LEAST_JUDGES:
        return False
    inside = Scoring(causal=False).of(reading.outputs, retained.y)
    return _log_odds_of_strangers(forget, inside, scores(job.unseen)) > math.log(_STRANGER_ODDS)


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
