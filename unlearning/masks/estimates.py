"""From a reference's opinion of a record to the score that the model would give it unseen.

A reference is a weaker or another model, so its scores are not the model's. Unseen records show
what the model says where the reference holds a given opinion, and retained records show what it
says there of records that it was trained on. A forget record's estimate has the same rank among the
unseen ones as its score has among the retained ones. So a model that does not memorise needs no
edit, and the estimates of many records are spread as unseen records' scores are.
"""

import math
from dataclasses import dataclass

import torch

_BANDWIDTH = 0.3  # of the spread of the opinions: records this near count as alike
_LEAST_NEIGHBOURS = 10
_OUTERMOST_RANK = 0.05
_WRONG_LABELS = 0.02  # the weight of an unseen record under a wrong label, beside a true one
_SUPPORT = 2.0  # with this many retained records nearby, a rank among them counts half
_SUREST_RANK = 0.9
_SURE = 3.0  # standard errors
_CHUNK = 1024


@dataclass(frozen=True)
class Scored:
    """For each record, the model's score and the reference's."""

    scores: torch.Tensor
    opinions: torch.Tensor

    def __len__(self) -> int:
        return len(self.scores)

    def joined(self, other: "Scored") -> "Scored":
        """These records, and then the others."""
        return Scored(
            torch.cat([self.scores, other.scores]), torch.cat([self.opinions, other.opinions])
        )


@dataclass(frozen=True)
class Estimates:
    """What each forget record would score unseen, and how unseen records like it score."""

    ranked: torch.Tensor  # the score that has the record's own rank among them
    means: torch.Tensor
    spreads: torch.Tensor
    right: torch.Tensor  # the share of them whose score is above zero


def from_unseen(
    forget: Scored, retained: Scored | None, unseen: Scored, relabelled: Scored
) -> Estimates:
    """The estimates. Without `retained` there are no ranks, and the means stand in.

    `relabelled` has unseen records under wrong labels. They stand in where the reference finds a
    forget record's label less likely than that of any real unseen record.
    """
    outside = unseen.joined(relabelled)
    weights = torch.tensor([1.0] * len(unseen) + [_WRONG_LABELS] * len(relabelled))
    least = _BANDWIDTH * float(unseen.opinions.std(correction=0)) + 1e-6
    nearest = min(_LEAST_NEIGHBOURS, len(outside))
    reach = [
        (part[:, None] - outside.opinions).abs().kthvalue(nearest).values
        for part in forget.opinions.split(_CHUNK)
    ]
    widths = (torch.cat(reach) / 2).clamp(min=least)
    ranks, trust = torch.full_like(widths, 0.5), torch.zeros_like(widths)
    if retained is not None:  # a reference can think too well of the records that it was fitted on
        alike = Scored(retained.scores, _matched(retained.opinions, unseen.opinions))
        ranks, trust = _ranks(forget, alike, widths)

    # Within a neighbourhood the scores still rise with the opinions, so that trend is taken out.
    slope = _slope(outside, weights)
    ordered, order = (outside.scores - slope * outside.opinions).sort()
    parts = []
    for rows in torch.arange(len(forget)).split(_CHUNK):
        closeness = _log_closeness(forget.opinions[rows], outside.opinions[order], widths[rows])
        near = (weights[order].log() + closeness).softmax(dim=1)
        mean, trend = near @ ordered, slope * forget.opinions[rows]
        places = torch.searchsorted(near.cumsum(dim=1), ranks[rows, None])[:, 0]
        ranked = mean.lerp(ordered[places.clamp(max=len(ordered) - 1)], trust[rows])
        spread = (near * (ordered - mean[:, None]).square()).sum(dim=1).sqrt()
        right = near @ (outside.scores[order] > 0).float()
        parts.append((ranked + trend, mean + trend, spread, right))
    return Estimates(*map(torch.cat, zip(*parts, strict=True)))


def without_unseen(
    forget: Scored, retained: Scored | None, unit: float, vouched: float
) -> Estimates:
    """The estimates where nothing is unseen: the reference's own opinions.

    Those that are as sure as `vouched` are put on the model's scale. The records that a model is
    surest of score alike whether it saw them or not, so the surest retained ones give that scale.
    """
    opinions, scale = forget.opinions, 1.0
    if retained is not None:
        own, theirs = (float(v.quantile(_SUREST_RANK)) for v in vars(retained).values())
        scale = max(own / theirs, 1) if theirs > 0 else 1
    right = opinions.sigmoid()
    values = torch.where(right >= vouched, scale * opinions, opinions)
    return Estimates(values, values, torch.full_like(values, unit / 3), right)


def _ranks(
    forget: Scored, retained: Scored, widths: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each record's rank among retained records like it, from 0 to 1, and how far to trust that.

    A high rank normally means an easy record. But records may also have been learnt harder than the
    retained ones, by being repeated. Where they rank too high as a set, they are ranked among
    themselves. One that is far above all retained records gets no credit for it.
    """
    slope = _slope(retained, torch.ones(len(retained)))
    own, others = (scored.scores - slope * scored.opinions for scored in (forget, retained))
    below, support = torch.empty_like(own), torch.empty_like(own)
    for rows in torch.arange(len(forget)).split(_CHUNK):
        near = _log_closeness(forget.opinions[rows], retained.opinions, widths[rows]).exp()
        below[rows], support[rows] = (near * (others < own[rows, None])).sum(dim=1), near.sum(dim=1)
    ranks, trust = (below + 0.5) / (support + 1), support / (support + _SUPPORT)
    if ranks.mean() > 0.5 + _SURE / math.sqrt(12 * len(ranks)):
        ranks = ((ranks + 1e-6 * own.argsort().argsort()).argsort().argsort() + 0.5) / len(ranks)
    else:
        trust[own > others.max() + others.std(correction=0) / 2] = 0
    return ranks.clamp(_OUTERMOST_RANK, 1 - _OUTERMOST_RANK), trust


def _log_closeness(own: torch.Tensor, others: torch.Tensor, widths: torch.Tensor) -> torch.Tensor:
    return -((own[:, None] - others) / widths[:, None]).square() / 2


def _matched(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """For each value, the one that has the same rank in `like`."""
    return like.quantile((values.argsort().argsort() + 0.5) / len(values))


def _slope(scored: Scored, weights: torch.Tensor) -> float:
    """Of the line that best gives the scores from the opinions. It is never negative."""
    centred = scored.opinions - weights @ scored.opinions / weights.sum()
    variance = float(weights @ centred.square())
    return max(float(weights @ (centred * scored.scores)) / variance, 0.0) if variance else 0.0
