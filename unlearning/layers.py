"""Which of a model's layers are editable, and the second moments of their inputs."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import torch
from torch import nn

from ..circuits.errors import InputError
from ..circuits.progress import log
from ..circuits.records import MAX_INPUTS, grouped
from .classifier import Classifier
from .data import Samples
from .uses import CONVOLUTIONS, Use, is_transposed, uses_in

_FIRST_OF_MLP = re.compile(
    r"\d\.(.*\.)?(mlp\.(fc1|c_fc|up_proj|0)|intermediate\.dense|ffn\.lin1|linear1|pwconv1)\.weight$"
)
_DEFAULT_INPUTS = 4608  # wider layers cost minutes and gigabytes, so they must be asked for
_DEFAULT_CONVOLUTIONS = 3


@dataclass(frozen=True)
class Editable:
    """A weight tensor, its names, and the layers that compute with it."""

    names: tuple[str, ...]
    uses: tuple[Use, ...]
    block: int | None = None  # the width of its Fisher blocks, if that is its curvature

    @property
    def name(self) -> str:
        """The name that evidence and release use."""
        return self.names[0]

    @property
    def weight(self) -> nn.Parameter:
        """The parameter itself."""
        return self.uses[0].weight

    @property
    def input_axis(self) -> int:
        """GPT-2's Conv1D is a linear layer stored as inputs x outputs."""
        return 0 if is_transposed(self.uses[0].layer) else 1

    def view(self, stored: torch.Tensor) -> np.ndarray:
        """A tensor of the weight's shape as G x m x n. On the CPU, it shares the memory."""
        values = stored.detach().cpu().contiguous().numpy()
        if self.block is not None:
            return values.reshape(-1, 1, self.block)
        return grouped(values, self.input_axis, getattr(self.uses[0].layer, "groups", 1))

    def stored(self, values: np.ndarray) -> torch.Tensor:
        """The inverse of `view`, on the weight's device."""
        stored = torch.empty(self.weight.shape)
        self.view(stored)[:] = values
        return stored.to(self.weight.device)

    def assign(self, values: np.ndarray) -> None:
        """Set the weight from its view."""
        self.weight.data.copy_(self.stored(values))

    @property
    def inputs(self) -> int:
        """Of one neuron."""
        return self.weight.numel() // self.weight.shape[1 - self.input_axis]


def editable_layers(classifier: Classifier) -> list[Editable]:
    """Every linear, convolution or attention weight that the model uses, in that order."""
    names: dict[int, list[str]] = {}
    for name, parameter in classifier.model.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), []).append(name)
    uses: dict[int, list[Use]] = {}
    for use in (use for layer in dict.fromkeys(classifier.ran) for use in uses_in(layer)):
        if id(use.weight) in names:
            uses.setdefault(id(use.weight), []).append(use)
    return [Editable(tuple(names[key]), tuple(own)) for key, own in uses.items()]


def choose(
    classifier: Classifier, patterns: Sequence[str], untrained: Collection[str] = ()
) -> list[Editable]:
    """The weights whose names match, or without patterns the architecture's default.

    The default leaves out the parameters named in `untrained`, which learnt nothing from the data.
    """
    candidates = editable_layers(classifier)
    if not candidates:
        raise InputError("the model has no linear or convolution layer, so nothing is editable")
    if not patterns:
        return _default(candidates, untrained)
    matched = {name for pattern in patterns for name in _match(classifier, candidates, pattern)}
    chosen = [editable for editable in candidates if matched.intersection(editable.names)]
    for editable in chosen:
        if editable.inputs > MAX_INPUTS:
            raise InputError(f"{editable.name} has over {MAX_INPUTS:,} inputs; leave it out")
    if all(editable.name in untrained for editable in chosen):
        log.info("Every layer that --editable names is frozen or the same as in the base")
    return chosen


def _match(classifier: Classifier, candidates: list[Editable], pattern: str) -> list[str]:
    parameters = dict(classifier.model.named_parameters(remove_duplicate=False))
    supported = {name for editable in candidates for name in editable.names}
    names = [
        n for n in parameters if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.weight")
    ]
    example = f"such as {_default(candidates)[-1].name}"
    if not names:
        raise InputError(f"--editable {pattern!r} matches no parameter; give a name {example}")
    weights = [name for name in names if parameters[name].ndim > 1]  # biases stay as they are
    if wrong := [name for name in weights or names if name not in supported]:
        raise InputError(
            f"{wrong[0]} is unsupported: only the weights of linear, convolution and attention "
            f"layers that the model calls are editable, {example}"
        )
    return weights


def _default(candidates: list[Editable], untrained: Collection[str] = ()) -> list[Editable]:
    """A transformer's first MLP layers, or else the last convolutions and hidden linear layers.

    Only trained layers count. The output layer is the last resort, because editing it hides a
    class and leaves its features in place. It is chosen where it is the only trained layer.
    """
    trained = [editable for editable in candidates if editable.name not in untrained]
    if not trained:
        raise InputError(
            "nothing that was trained is editable: every linear, convolution and attention weight "
            "is frozen or the same as in the base; check the model and --base, retrain instead, "
            "or name layers with --editable"
        )
    if skipped := len(candidates) - len(trained):
        log.info(
            "Leaving out %d of %d layers, which are frozen or the same as in the base",
            skipped,
            len(candidates),
        )
    hidden = [e for e in trained if e is not candidates[-1] and e.inputs <= _DEFAULT_INPUTS]
    convolutions = [e for e in hidden if isinstance(e.uses[0].layer, CONVOLUTIONS)]
    early = convolutions[:-_DEFAULT_CONVOLUTIONS]
    return (
        [editable for editable in hidden if _FIRST_OF_MLP.search(editable.name)]
        or [editable for editable in hidden if editable not in early]
        or [min(trained, key=lambda editable: editable.inputs)]
    )


def second_moments(
    classifier: Classifier, editables: Sequence[Editable], samples: Samples, label: str
) -> list[np.ndarray]:
    """For each weight, the G x n x n sum of x x^T over its layers' inputs, for each sample."""
    with recording(editables, lambda: classifier.real) as sums, torch.no_grad():
        for batch in classifier.batches(samples, label):
            classifier.scores(batch.x)
    return [total.div_(len(samples)).numpy() for total in sums]


@contextmanager
def recording(
    editables: Sequence[Editable], real: Callable[[], torch.Tensor | None] = lambda: None
) -> Iterator[list[torch.Tensor]]:
    """Sums that grow by x x^T whenever the model runs. `real` says which tokens count."""
    shapes = [editable.view(editable.weight).shape for editable in editables]
    sums = [torch.zeros(g, n, n, dtype=torch.float64) for g, _, n in shapes]
    with ExitStack() as hooks:
        for editable, total in zip(editables, sums, strict=True):

            def add(x: torch.Tensor, total: torch.Tensor = total) -> None:
                if (kept := real()) is not None and len(kept) == x.shape[1]:
                    x = x[:, kept]
                total += (x.mT @ x).cpu()

            for use in editable.uses:
                hooks.enter_context(use.watched(add))
        yield sums


def last_inputs(classifier: Classifier, samples: Samples) -> torch.Tensor:
    """What the model's last layer sees, as a row for each record."""
    seen: list[torch.Tensor] = []
    rows = []
    with editable_layers(classifier)[-1].uses[-1].watched(seen.append), torch.no_grad():
        for batch in classifier.batches(samples, "Reading features"):
            classifier(batch.x)
            rows.append(seen[-1].transpose(0, 1).reshape(len(batch), -1).cpu())
            seen.clear()
    return torch.cat(rows)
