"""The operator's edit, rehearsed on the requester's own copy of the model."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from ..prover.parallel import in_order
from .classifier import Classifier
from .curvatures import Compensator
from .data import Samples
from .fisher import record_gradients
from .layers import Editable

COMPENSATED, ZK_APEX = SCORES = "compensated", "zk-apex"

_FORGOTTEN_LOG_ODDS = -1.0  # pushing a record further down costs accuracy, and makes it stand out
_LEAST_SHARE = 0.1  # once few records are left to forget, keeping the others counts for more
_FIRST_TEXT_SHARE = 0.004
_LEAST_SENSITIVITY = 0.3  # of the median row's, since a small one is mostly chance


class Simulation:
    """A mask that grows in stages, and the copy as the operator would release it for that mask.

    `rank` scores the free weights at the copy's present state, `apply` tries the best of them,
    and `keep` makes them part of the mask. The copy starts with the chain's earlier masks applied.
    `guides` are curvatures that rank in the place of those that edit.
    """

    def __init__(
        self,
        classifier: Classifier,
        editables: Sequence[Editable],
        curvatures: Sequence[Compensator],
        earlier: Sequence[np.ndarray] | None = None,
        score: str = COMPENSATED,
        guides: Sequence[Compensator] | None = None,
    ) -> None:
        self._guides = guides or curvatures
        self._classifier, self._editables, self._curvatures = classifier, editables, curvatures
        self._start = [editable.view(editable.weight).copy() for editable in editables]
        self._earlier = earlier = earlier or [np.zeros(w.shape, bool) for w in self._start]
        self.score = score
        self._ends = np.cumsum([weights.size for weights in self._start])
        self._scores = np.zeros(self._ends[-1], np.float32)
        self._zeroed = list(earlier)
        self._applied: int | None = None
        self.count = 0  # of the weights that `keep` has added
        self.free = len(self._scores) - sum(int(mask.sum()) for mask in earlier)
        self.keep(0)

    def mask(self) -> list[np.ndarray]:
        """The weights that `keep` has added."""
        return [now & ~before for now, before in zip(self._zeroed, self._earlier, strict=True)]

    def rank(self, forget: Iterable[Samples], retain: Iterable[Samples]) -> None:
        """Score each free weight by how far zeroing it helps to forget."""
        found = self._alone(forget) if self.score == ZK_APEX else self._compensated(forget, retain)
        places = np.split(self._scores, self._ends[:-1])
        for place, scores, zeroed in zip(places, found, self._zeroed, strict=True):
            place[:] = np.where(zeroed, -np.inf, scores).ravel()

    def _compensated(
        self, forget: Iterable[Samples], retain: Iterable[Samples]
    ) -> Iterator[np.ndarray]:
        """The fall of the forget less the retain log-odds.

        With compensation, zeroing w_ij moves its row by -w_ij H_j / H_jj, so to first order an
        objective with the gradient g falls by (g H)_ij w_ij / H_jj.
        """
        gradients = self._gradient(forget, _FORGOTTEN_LOG_ODDS), self._gradient(retain, -math.inf)

        def score(k: int) -> np.ndarray:
            editable, guide, zeroed = self._editables[k], self._guides[k], self._zeroed[k]
            weights, (gone, kept) = editable.view(editable.weight), (g[k] for g in gradients)
            falls = guide.pull(editable.view(gone - kept), zeroed) * weights
            if self._classifier.causal:
                falls /= _harm(guide, weights, editable.view(kept), zeroed)
            return falls

        return in_order(score, range(len(self._editables)))

    def _alone(self, forget: Iterable[Samples]) -> Iterator[np.ndarray]:
        """ZK-APEX's: the rise of the forget loss if nothing else moved, -g w + F w^2 / 2."""
        weights, count = [editable.weight.detach() for editable in self._editables], 0
        sums = [torch.zeros_like(weight) for weight in weights]
        for gradients in record_gradients(self._classifier, self._editables, forget):
            for total, gradient, weight in zip(sums, gradients, weights, strict=True):
                change = gradient * weight
                total += change * (change / 2 - 1)
            count += 1
        return (e.view(total / count) for e, total in zip(self._editables, sums, strict=True))

    @property
    def helpful(self) -> int:
        """The number of weights whose zeroing is expected to help."""
        return int((self._scores > 0).sum())

    def count_for(self, fall: float) -> int:
        """How many weights the scores need for this fall of the log-odds."""
        if self._classifier.causal:  # its scores are ratios, and do not add up
            return round(_FIRST_TEXT_SHARE * self.helpful)
        best_first = np.sort(self._scores[self._scores > 0])[::-1]
        return int(np.searchsorted(np.cumsum(best_first, dtype=np.float64), fall)) + 1

    def apply(self, count: int) -> None:
        """Edit the copy for the mask so far and the `count` best free weights."""
        if count == self._applied:
            return
        masks = self._with_best(count)

        def compensate(k: int) -> None:
            self._editables[k].assign(self._curvatures[k].compensate(self._start[k], masks[k]))

        list(in_order(compensate, range(len(masks))))
        self._applied = count

    def keep(self, count: int) -> None:
        """Add the `count` best free weights to the mask. The scores are spent after this."""
        self.apply(count)
        self._zeroed, self._applied = self._with_best(count), 0
        self.count += count
        self.free -= count

    def _with_best(self, count: int) -> list[np.ndarray]:
        if not count:
            return self._zeroed
        threshold = np.partition(self._scores, -count)[-count]
        chosen = self._scores > threshold
        chosen[np.flatnonzero(self._scores == threshold)[: count - int(chosen.sum())]] = True
        pieces = zip(np.split(chosen, self._ends[:-1]), self._zeroed, strict=True)
        return [piece.reshape(zeroed.shape) | zeroed for piece, zeroed in pieces]

    @torch.enable_grad()
    def _gradient(self, batches: Iterable[Samples], floor: float) -> list[torch.Tensor]:
        """Of the true class's mean log-odds, over the records that are still above `floor`.

        Unlike the loss, the log-odds do not flatten out on records that the model has memorised.
        """
        weights = [editable.weight.requires_grad_(True) for editable in self._editables]
        sums, count, above = [torch.zeros_like(weight) for weight in weights], 0, 0.0
        for batch in batches:
            log_odds = self._classifier.judged(batch).log_odds
            shares = (log_odds.detach() - floor).sigmoid()
            found = torch.autograd.grad(log_odds @ shares, weights, materialize_grads=True)
            for total, part in zip(sums, found, strict=True):
                total += part
            count, above = count + len(batch), above + float(shares.sum())
        return [total / max(above, count * _LEAST_SHARE) for total in sums]


def _harm(
    curvature: Compensator, weights: np.ndarray, retain: np.ndarray, zeroed: np.ndarray
) -> np.ndarray:
    """How far zeroing each weight moves its neuron, times how much other text depends on that one.

    The weights that undo a memorised passage fastest are those that all text needs, so for a
    language model the fall is set against this. A neuron's share of the retain gradient, g H g,
    stands for its Fisher information.
    """
    diagonal = curvature.diagonal(zeroed)
    energy = (curvature.pull(retain, zeroed) * diagonal * retain).sum(axis=2, keepdims=True)
    sensitivity = np.sqrt(np.abs(energy))
    typical = np.median(sensitivity) or sensitivity.max() or 1
    sensitivity += _LEAST_SENSITIVITY * typical
    harm = np.abs(weights) / np.sqrt(diagonal) * sensitivity**2 / typical
    return harm + 1e-3 * (harm.mean() or 1)
