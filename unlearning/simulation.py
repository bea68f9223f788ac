"""The operator's edit, rehearsed on the requester's own copy of the model."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from ..circuits.errors import InputError
from ..circuits.fixed_point import exponent_for
from ..circuits.records import Tensor
from ..prover.curvature import integer_factor
from ..prover.parallel import in_order
from ..prover.solve import Curvature
from .classifier import Classifier, Margins
from .data import Samples
from .layers import Editable, editable_layers

_SCALE_SLACK = 3  # powers of two by which fine-tuning may have moved a layer's largest weight
_FORGOTTEN_LOG_ODDS = -1.0  # pushing a record further down costs accuracy, and makes it stand out
_LEAST_SHARE = 0.1  # once few records are left to forget, keeping the others counts for more


def matching_layers(classifier: Classifier, tensors: Sequence[Tensor]) -> list[Editable]:
    """The copy's weights for the enrolled tensors. They must have the same shape and scale."""
    by_name = {
        name: editable for editable in editable_layers(classifier) for name in editable.names
    }
    advice = "give the enrolled model, or the base that it was fine-tuned from"
    for tensor in tensors:
        if (own := by_name.get(tensor.name)) is None:
            raise InputError(f"the model has no layer {tensor.name}; {advice}")
        view = own.view(own.weight)
        if (own.weight.shape, view.shape) != (tensor.shape, tensor.view_shape) or (
            own.input_axis != tensor.input_axis
        ):
            raise InputError(
                f"{tensor.name} is enrolled in another shape, {tensor.shape}; {advice}"
            )
        if abs(gap := tensor.exponent - exponent_for(view)) > _SCALE_SLACK:
            raise InputError(
                f"{tensor.name} is enrolled at 2^{gap} times the scale of your copy, which would "
                f"stretch what a certificate allows; {advice}"
            )
    return [by_name[tensor.name] for tensor in tensors]


class Simulation:
    """A mask that grows in stages, and the copy as the operator would release it for that mask.

    `rank` scores the free weights at the copy's present state, `apply` tries the best of them,
    and `keep` makes them part of the mask. The copy starts with the chain's earlier masks applied.
    """

    def __init__(
        self,
        classifier: Classifier,
        editables: Sequence[Editable],
        moments: Sequence[np.ndarray],
        earlier: Sequence[np.ndarray],
    ) -> None:
        self._classifier, self._editables, self._earlier = classifier, editables, earlier
        self._curvatures = list(in_order(lambda m: [*map(Curvature, integer_factor(m))], moments))
        self._start = [editable.view(editable.weight).copy() for editable in editables]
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
        """Score each weight by how far zeroing it lowers the forget less the retain log-odds.

        With compensation, zeroing w_ij moves its row by -w_ij H_j / H_jj, so to first order an
        objective with the gradient g falls by (g H)_ij w_ij / H_jj. Weights that are zero already
        cannot move, which takes their share out of g H just as compensating it would.
        """
        gradients = self._gradient(forget, _FORGOTTEN_LOG_ODDS), self._gradient(retain, -math.inf)
        scores = np.split(self._scores, self._ends[:-1])

        def score(k: int) -> None:
            editable, zeroed = self._editables[k], self._zeroed[k]
            gradient = editable.view(gradients[0][k] - gradients[1][k])
            own, weights = scores[k].reshape(zeroed.shape), editable.view(editable.weight)
            for group, curvature in enumerate(self._curvatures[k]):
                h = curvature.inverse
                pull = curvature.compensate(gradient[group] @ h, zeroed[group])
                own[group] = pull * weights[group] / np.diagonal(h)
            own[zeroed] = -np.inf

        list(in_order(score, range(len(scores))))

    @property
    def helpful(self) -> int:
        """The number of weights whose zeroing is expected to help."""
        return int((self._scores > 0).sum())

    def count_for(self, fall: float) -> int:
        """How many weights the scores need for this fall of the log-odds."""
        best_first = np.sort(self._scores[self._scores > 0])[::-1]
        return int(np.searchsorted(np.cumsum(best_first, dtype=np.float64), fall)) + 1

    def apply(self, count: int) -> None:
        """Edit the copy for the mask so far and the `count` best free weights."""
        if count == self._applied:
            return
        masks = self._with_best(count)

        def compensate(k: int) -> None:
            target = self._editables[k].view(self._editables[k].weight)
            for group, curvature in enumerate(self._curvatures[k]):
                target[group] = curvature.compensate(self._start[k][group], masks[k][group])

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
            log_odds = Margins(self._classifier(batch.x), batch.y).log_odds
            shares = (log_odds.detach() - floor).sigmoid()
            found = torch.autograd.grad(log_odds @ shares, weights, materialize_grads=True)
            for total, part in zip(sums, found, strict=True):
                total += part
            count, above = count + len(batch), above + float(shares.sum())
        return [total / max(above, count * _LEAST_SHARE) for total in sums]
