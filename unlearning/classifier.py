"""A private copy of a user's model, run in evaluation mode from inputs to logits."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ..circuits.errors import InputError, NotFinite
from ..circuits.progress import track
from .data import Samples
from .devices import default_device
from .margins import Margins
from .several import Several, named
from .texts import PADDING, is_tokens, unpadded
from .user_code import brief

_BATCH_FLOPS = 2e11
_MOST_BATCH = 256
_OUTPUT_KEYS = ("logits", "out", "output", "scores")


class Logits(nn.Module):
    """Takes the logits out of whatever a model returns."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor | dict[str, torch.Tensor]) -> torch.Tensor:
        """Batch x classes or, for a language model, batch x tokens x vocabulary."""
        output: Any = self.model(**x) if isinstance(x, dict) else self.model(x)
        if isinstance(output, Mapping):
            names = [name for name in _OUTPUT_KEYS if name in output] or list(output)
            if len(names) > 1 and names[0] not in _OUTPUT_KEYS:
                raise InputError(f"the model returns {', '.join(names)}; name its scores logits")
            return output[names[0]]
        return output[0] if isinstance(output, (tuple, list)) else output


class Classifier:
    """Checks a model against an example of its input, and runs it in batches.

    A language model is `causal`: it classifies the token after each one.
    """

    def __init__(
        self, model: nn.Module, example: Any, device: torch.device | str | None = None
    ) -> None:
        for name, values in model.state_dict().items():
            if torch.is_tensor(values) and values.is_floating_point() and values.isnan().any():
                raise InputError(f"{name} holds NaN; check the model's training")
        self.device = default_device() if device is None else torch.device(device)
        self.model = copy.deepcopy(unwrapped(model)).to(self.device).float().requires_grad_(False)
        config: Any = getattr(self.model, "config", None)
        if getattr(config, "use_cache", False):
            config.use_cache = False
        self.net = Logits(self.model).eval()
        # cuDNN gives a recurrent layer no gradients in evaluation mode.
        self._recurrent = any(isinstance(module, nn.RNNBase) for module in self.model.modules())
        self.example = example[:1].clone()
        self.real: torch.Tensor | None = None  # which tokens of the last batch were no padding
        self.causal = is_tokens(example) and _is_causal(self.net, self.example.to(self.device))
        self.ran: list[nn.Module] = []  # in the order in which they finish
        modules = self.model.modules()
        hooks = [m.register_forward_hook(lambda m, *_: self.ran.append(m)) for m in modules]
        with FlopCounterMode(display=False) as counter:
            scores = self.scores(self.example)
        for hook in hooks:
            hook.remove()
        self.outputs = scores.shape[-1]
        self.classes = max(self.outputs, 2)  # one score decides between two
        longer = self.example.shape[1] / scores.shape[1] if self.causal else 1
        self.flops = max(counter.get_total_flops() * longer, 1)  # for one input
        self.batch_size = int(min(max(_BATCH_FLOPS / self.flops, 2), _MOST_BATCH))

    def __call__(self, x: Any) -> torch.Tensor:
        """The logits of one batch, on the CPU."""
        return self.scores(x).cpu()

    def scores(self, x: Any) -> torch.Tensor:
        """The same, on the model's device."""
        given = self.given(x)
        try:
            with torch.backends.cudnn.flags(enabled=False) if self._recurrent else nullcontext():
                logits = self.net(given)
        except InputError:
            raise
        except Exception as error:
            kinds = (
                f"{str(v.dtype).removeprefix('torch.')} inputs of shape {tuple(v.shape[1:])}"
                for v in named(x).values()
            )
            raise InputError(
                f"the model cannot run on {' and '.join(kinds)}; check the data, or give "
                f"--preprocess ({brief(error)})"
            ) from error
        if not torch.is_tensor(logits) or logits.ndim != 2 + self.causal or len(logits) != len(x):
            raise InputError("the model must return a row of class scores for each input")
        if not logits.detach().sum(dtype=torch.float64).isfinite():
            raise NotFinite("the model returns NaN or infinite scores; check its weights")
        return logits

    def given(self, x: Any) -> Any:
        """A batch as the module takes it."""
        if isinstance(x, Several):
            return {name: values.to(self.device) for name, values in x.named.items()}
        if self.causal:
            real, x = x != PADDING, unpadded(x)
            self.real = real[:, : x.shape[1]].flatten()
        return x.to(self.device)

    def copy(self) -> "Classifier":
        """One that may be changed."""
        return Classifier(self.model, self.example, self.device)

    def on_cpu(self) -> "Classifier":
        """This one, or a copy if it is on another device."""
        return self if self.device.type == "cpu" else Classifier(self.model, self.example, "cpu")

    def batches(self, samples: Samples, label: str) -> Iterator[Samples]:
        """The samples in batches that suit this model, with progress."""
        pieces = samples.batches(self.batch_size)
        return track(pieces, f"{label}, batches", len(pieces))

    @torch.no_grad()
    def logits(self, samples: Samples, label: str) -> torch.Tensor:
        """A classifier's logits on all samples."""
        return torch.cat([self(batch.x) for batch in self.batches(samples, label)])

    @torch.no_grad()
    def margins(self, samples: Samples, label: str) -> Margins:
        """How the model does on each sample."""
        return Margins.joined([self.judged(batch) for batch in self.batches(samples, label)])

    def judged(self, batch: Samples) -> Margins:
        """The same for one batch, with gradients."""
        return Margins.on(self.scores(batch.x), batch)


def _is_causal(net: Logits, tokens: torch.Tensor) -> bool:
    """Whether it gives scores for each token. They must not depend on later tokens."""
    tokens = tokens.clamp(min=0)
    other = torch.cat([tokens[:, :-1], (tokens[:, -1:] == 0).to(tokens.dtype)], dim=1)
    try:
        first, second = net(torch.cat([tokens, other]))
    except Exception:  # the caller runs it again, and reports why
        return False
    if first.shape[:-1] != tokens.shape[1:]:
        return False
    if not torch.allclose(first[:-1], second[:-1], rtol=1e-3, atol=1e-3):
        raise InputError("the model scores each token, but sees later ones; give a causal model")
    return True


def unwrapped(model: nn.Module) -> nn.Module:
    """The module inside `DataParallel` or `torch.compile`, whose names have no prefix."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return (
        unwrapped(inner)
        if isinstance(inner := getattr(model, "_orig_mod", None), nn.Module)
        else model
    )
