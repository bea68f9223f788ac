"""The white-box gradient-difference test (Maheri et al., 2026).

d(x) is a record's loss gradient after, less that before. Its score is the Mahalanobis distance from
other unseen records' d, on the coordinates where they vary most. The paper's own statistic could
not be confirmed, so this one is validated by its controls.
"""

from collections.abc import Iterator

import torch
from sklearn.covariance import LedoitWolf

from ..circuits.progress import track
from ..unlearning.classifier import Classifier
from ..unlearning.data import Samples
from .case import Case
from .findings import Result, Scores
from .judging import judge_membership
from .pairs import Pair, each_pair

_COORDINATES = 256


def gradient_difference(case: Case) -> Result:
    """A third of the unseen records picks the coordinates and is the reference."""
    case.need_unseen(12)
    count = case.affordable(24, 16, 200)
    forget, third = case.forget[:count], min(len(case.unseen) // 3, count)
    reference, unseen = case.unseen[:third], case.unseen[third : third + count]

    return judge_membership(
        *each_pair(case, forget, lambda p: distances(p, reference, forget, unseen))
    )


def distances(pair: Pair, reference: Samples, forget: Samples, unseen: Samples) -> Scores:
    """Each forget and unseen record's score."""
    total = squares = torch.zeros(())
    for d in _differences(pair, reference):
        total, squares = total + d, squares + d * d
    variance = squares - total * total / len(reference)
    chosen = variance.topk(min(_COORDINATES, len(variance))).indices
    known, members, others = (
        torch.stack([d[chosen] for d in _differences(pair, own)]).double().numpy()
        for own in (reference, forget, unseen)
    )
    fitted = LedoitWolf().fit(known)
    return torch.tensor(fitted.mahalanobis(members)), torch.tensor(fitted.mahalanobis(others))


def _differences(pair: Pair, samples: Samples) -> Iterator[torch.Tensor]:
    def gradient(model: Classifier, one: Samples) -> torch.Tensor:
        return pair.gradient(model, lambda: model.judged(one).losses.sum())

    for one in track(samples.batches(1), "Gradients of single records", len(samples)):
        yield gradient(pair.after, one) - gradient(pair.before, one)
