"""Each record's own gradient at the editable weights, from one backward pass over a batch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from ..classifier import Classifier
from ..data import Samples
from ..layers import Editable
from ..uses import CONVOLUTIONS

Score = Callable[[torch.Tensor, Samples], torch.Tensor]  # from a batch's outputs, one a record

_BATCH_ENTRIES = 2**25  # of the gradients of one batch
_CHOSEN_PER_ROW = 4  # above this many, whole gradients are cheaper than their factors


@dataclass(frozen=True)
class Whole:
    """The gradients at one tensor, as records x rows x inputs."""

    values: torch.Tensor

    @property
    def entries(self) -> int:
        """The numbers that it holds."""
        return self.values.numel()

    def total(self, shares: torch.Tensor) -> torch.Tensor:
        """Their weighted sum, as rows x inputs."""
        return torch.tensordot(shares, self.values, 1)

    def energy(self) -> torch.Tensor:
        """The squared length of each record's gradient at each row."""
        return self.values.square().sum(dim=2)

    def effects(self, rows: torch.Tensor, moves: torch.Tensor) -> torch.Tensor:
        """How far each record's score changes if a row makes its move. The rows are sorted."""
        distinct, counts = rows.unique_consecutive(return_counts=True)
        pairs = zip(distinct.tolist(), moves.split(counts.tolist()), strict=True)
        return torch.cat([self.values[:, row] @ own.T for row, own in pairs], dim=1)


@dataclass(frozen=True)
class Factored:
    """The same, as a layer's inputs and the slopes at its outputs.

    Their axes are groups, records, positions, and the inputs or outputs.
    """

    inputs: torch.Tensor
    slopes: torch.Tensor

    @property
    def entries(self) -> int:
        """The numbers that it holds."""
        return self.inputs.numel() + self.slopes.numel()

    def total(self, shares: torch.Tensor) -> torch.Tensor:
        """Their weighted sum, as rows x inputs."""
        slopes = (self.slopes * shares[:, None, None]).flatten(1, 2)
        return (slopes.mT @ self.inputs.flatten(1, 2)).flatten(0, 1)

    def energy(self) -> torch.Tensor:
        """As for `Whole`, if a record's positions were independent."""
        lengths = self.inputs.square().sum(dim=3)
        return (lengths[:, :, None] @ self.slopes.square()).transpose(0, 1).flatten(1)

    def effects(self, rows: torch.Tensor, moves: torch.Tensor) -> torch.Tensor:
        """How far each record's score changes if a row makes its move. The rows are sorted."""
        groups, _, positions, outputs = self.slopes.shape
        if groups > 1 or (positions > 1 and len(rows) > _CHOSEN_PER_ROW * outputs):
            whole = (self.slopes.mT @ self.inputs).transpose(0, 1).flatten(1, 2)
            return Whole(whole).effects(rows, moves)
        pieces = zip(rows.split(outputs), moves.split(outputs), strict=True)
        each = ((self.inputs[0] @ m.T).mul_(self.slopes[0][..., r]).sum(dim=1) for r, m in pieces)
        return torch.cat(list(each), dim=1)


@dataclass(frozen=True)
class Traced:
    """A batch's scores, and their gradients at each editable tensor."""

    scores: torch.Tensor
    layers: Sequence[Whole | Factored]


class Tracer:
    """Takes gradients in batches where the model allows that, and else one record at a time.

    Batches need plain layers that keep the records apart on their first axis. A trial on two
    records, against torch's own gradient, shows whether this model's do.
    """

    def __init__(
        self, classifier: Classifier, editables: Sequence[Editable], samples: Samples, score: Score
    ) -> None:
        self._classifier, self._editables = classifier, editables
        self.batched, self._batch_size = False, 1
        if all(e.block is None and use.path == "weight" for e in editables for use in e.uses):
            self._try_batches(samples[torch.arange(2) % len(samples)], score)

    def __call__(self, samples: Samples, score: Score) -> Iterator[Traced]:
        """The samples' gradients at the model's present weights, a batch at a time."""
        trace = self._factored if self.batched else self._whole
        return (trace(batch, score) for batch in samples.batches(self._batch_size))

    def _try_batches(self, pair: Samples, score: Score) -> None:
        try:
            found = self._factored(pair, score).layers
        except RuntimeError:  # the records cannot be told apart in some layer's input
            return
        for own, true in zip(found, self._whole(pair[:1], score).layers, strict=True):
            expected = true.total(torch.ones(1))
            if (own.total(torch.tensor([1.0, 0.0])) - expected).norm() > 0.02 * expected.norm():
                return
        fitting = 2 * _BATCH_ENTRIES // sum(layer.entries for layer in found)
        self.batched, self._batch_size = True, max(min(fitting, self._classifier.batch_size), 1)

    @torch.enable_grad()
    def _whole(self, one: Samples, score: Score) -> Traced:
        weights = [editable.weight.requires_grad_(True) for editable in self._editables]
        scores = score(self._classifier.scores(one.x), one)
        found = torch.autograd.grad(scores.sum(), weights, materialize_grads=True)
        for weight in weights:
            weight.requires_grad_(False)
        views = (torch.tensor(e.view(g)) for e, g in zip(self._editables, found, strict=True))
        return Traced(scores.detach(), [Whole(view.flatten(0, 1)[None]) for view in views])

    @torch.enable_grad()
    def _factored(self, batch: Samples, score: Score) -> Traced:
        inputs: list[list[torch.Tensor]] = [[] for _ in self._editables]
        taps: list[list[torch.Tensor]] = [[] for _ in self._editables]
        with ExitStack() as hooks:
            for editable, seen, own in zip(self._editables, inputs, taps, strict=True):

                def tap(_: Any, __: Any, output: Any, own: list[torch.Tensor] = own) -> Any:
                    own.append(output.new_zeros(()).expand_as(output).requires_grad_(True))
                    return output + own[-1]  # the model may go on to change its output in place

                for use in editable.uses:
                    hooks.enter_context(use.watched(seen.append))
                    hooks.enter_context(use.layer.register_forward_hook(tap))
            scores = score(self._classifier.scores(batch.x), batch)
        flat = [zero for own in taps for zero in own]
        slopes = iter(torch.autograd.grad(scores.sum(), flat, materialize_grads=True))
        layers = [
            _joined(editable, seen, [next(slopes) for _ in seen], len(batch))
            for editable, seen in zip(self._editables, inputs, strict=True)
        ]
        return Traced(scores.detach(), layers)


def _joined(
    editable: Editable, inputs: list[torch.Tensor], slopes: list[torch.Tensor], records: int
) -> Factored:
    """All calls of a weight's layers, as further positions."""
    groups, outputs, width = editable.view(editable.weight).shape
    if isinstance(editable.uses[0].layer, CONVOLUTIONS):
        slopes = [slope.movedim(1, -1) for slope in slopes]
    slopes = [slope.reshape(records, -1, groups, outputs).movedim(2, 0) for slope in slopes]
    inputs = [x.reshape(groups, records, -1, width) for x in inputs]
    return Factored(*(torch.cat(calls, dim=2).cpu() for calls in (inputs, slopes)))
