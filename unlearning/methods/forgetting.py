"""The front door: run a method on a user's model and data, and save the result."""

import json
import secrets
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from ...circuits.errors import InputError
from ...circuits.files import StrPath, new_folder
from ...circuits.progress import log
from ...circuits.release import FIXED, GRAPH
from ..classifier import Classifier
from ..data import Array, Data, Samples, Source
from ..export import export
from ..inputs import InputSpec
from ..models import spec_of
from ..recipes import Train, seeded
from ..released import check_export
from ..saving import save_weights
from .catalog import WARP, named
from .exact import Sisa
from .langevin import Langevin
from .loop import Guarantee, Method, Run
from .warp import Warp

MAX_DROP = 0.1

_MOST_GROUPS = 64


@dataclass(frozen=True)
class Forgotten:
    """A method's result. The pairs are accuracies before and after."""

    model: nn.Module
    method: str
    settings: dict[str, Any]
    guarantee: Guarantee
    forget_accuracy: tuple[float, float] | None
    retain_accuracy: tuple[float, float]
    seconds: float
    example: Any = field(repr=False)  # retain records, to check an export on

    def summary(self) -> list[str]:
        """In plain words, as lines."""
        pairs = {"forget": self.forget_accuracy, "retain": self.retain_accuracy}
        return [
            f"{self.method} took {self.seconds:.1f} s.",
            *(
                "  {} accuracy {:.1%} -> {:.1%}".format(k, *pair)
                for k, pair in pairs.items()
                if pair
            ),
            f"Guarantee: {self.guarantee.kind}. {self.guarantee.text}",
            "There is no zero-knowledge certificate: only Group-OBS has one.",
        ]

    def save(self, out: StrPath, spec: InputSpec | None = None) -> None:
        """Write the model and `result.json` into a new folder."""
        names = ["method", "settings", "retain_accuracy", "seconds"]
        if self.guarantee.kind == "none":  # no guarantee covers a figure from the forget data
            names.append("forget_accuracy")
        record = {"version": 1, "guarantee": asdict(self.guarantee)}
        with new_folder(Path(out)) as draft:
            save_model(self.model, self.example, draft, spec)
            text = json.dumps(record | {name: getattr(self, name) for name in names}, indent=1)
            (draft / "result.json").write_text(text + "\n")


def save_model(
    model: nn.Module, example: torch.Tensor, folder: Path, spec: InputSpec | None
) -> None:
    """As ONNX and as safetensors."""
    classifier = Classifier(model, example, "cpu")
    graph = export(classifier, [], spec or spec_of(model))
    onnx.save(graph, folder / GRAPH, save_as_external_data=True, location=FIXED)
    check_export(classifier, folder, example)
    save_weights(classifier.model, folder / "model.safetensors")


def forget(
    method: str | Method,
    model: nn.Module,
    forget: Data | None,
    retain: Data,
    *,
    settings: Mapping[str, Any] | None = None,
    warp: Warp | None = None,
    holdout: Data | None = None,
    attribute: Array | None = None,
    train: Train | None = None,
    base: nn.Module | None = None,
    state: StrPath | None = None,
    max_drop: float = MAX_DROP,
    seed: int | None = None,
) -> Forgotten:
    """Run a method on a copy of `model`. Raises `CannotForget` if that would wreck it.

    `settings` apply to a method that is given by name. A feature method takes no `forget` data, but
    each retain record's `attribute`. `train` and `base` are for retraining, and `state` is what
    `make_state` made. A `seed` makes the run repeatable, and voids a bound that rests on noise.
    """
    if isinstance(method, str):
        method, wrapper = named(method, settings)
        warp = warp or wrapper
    _check_arguments(method, warp, forget, attribute, max_drop)
    kept = Source(retain, "retain").whole()
    gone = kept[:0] if forget is None else Source(forget, "forget").whole()
    with seeded(secrets.randbits(63) if seed is None else seed):  # only the batches' order, if None
        run = Run(
            Classifier(model, kept.x),
            gone,
            kept,
            None if holdout is None else Source(holdout, "holdout").whole(),
            None if attribute is None else _groups(attribute, len(kept)),
            max_drop,
            seed is not None,
            train,
            None if base is None else Classifier(base, kept.x),
            None if state is None else Path(state),
        )
        _check_kind(method, run.model)
        log.info("Forgetting %s records, and keeping %s", f"{len(gone):,}", f"{len(kept):,}")
        started = time.perf_counter()
        with warp.around(run) if warp else nullcontext():
            guarantee = method.apply(run)
        seconds = time.perf_counter() - started
    after = run.guard()
    used = (
        asdict(method)
        | run.fixed
        | {f"warp.{k}": v for k, v in (asdict(warp) if warp else {}).items()}
    )
    return Forgotten(
        run.model.model.cpu().requires_grad_(True),
        method.name + WARP * (warp is not None),
        used | {"seed": seed},
        guarantee,
        (_accuracy(run.original, gone), _accuracy(run.model, gone)) if len(gone) else None,
        (run.accuracy_before, after),
        seconds,
        kept.x[:3].clone(),
    )


def make_state(
    method: str | Method,
    model: nn.Module,
    data: Data,
    state: StrPath,
    *,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> nn.Module:
    """Train with SISA or Langevin, and keep what a deletion needs in the new folder `state`.

    `model` is where training starts, so it must not have seen the data. Returns the trained model.
    """
    method, warp = named(method, settings) if isinstance(method, str) else (method, None)
    if not isinstance(method, Sisa | Langevin) or warp:
        raise InputError("only sisa and langevin have a state to train")
    samples = Source(data, "training").whole()
    _check_kind(method, start := Classifier(model, samples.x))
    with seeded(seed or 0):
        return method.make_state(start, samples, Path(state), seed).cpu()


def _check_arguments(
    method: Method, warp: Warp | None, forget: object, attribute: object, max_drop: float
) -> None:
    if not 0 <= max_drop <= 1:
        raise InputError("--max-drop is a share of the retain data, from 0 to 1")
    if method.of_attribute and (attribute is None or forget is not None):
        raise InputError(f"{method.name} forgets no records: give --attribute, and no --forget")
    if not method.of_attribute and (forget is None or attribute is not None):
        raise InputError(f"{method.name} forgets records: give --forget, and no --attribute")
    if warp and (method.of_attribute or not method.wraps):
        raise InputError(f"WARP uses the forget data, which {method.name} must not; leave it off")


def _check_kind(method: Method, model: Classifier) -> None:
    if model.causal and not method.for_text:
        raise InputError(f"{method.name} is for classifiers; for a language model, try ngp")


def _groups(attribute: Array, count: int) -> torch.Tensor:
    values, groups = np.unique(np.asarray(attribute), return_inverse=True)
    if groups.size != count:
        raise InputError(
            f"the attribute has {groups.size} values for {count} records; give one each"
        )
    if not 2 <= len(values) <= _MOST_GROUPS:
        raise InputError(
            f"the attribute has {len(values)} distinct values; it needs 2 to {_MOST_GROUPS}"
        )
    return torch.from_numpy(groups.ravel())


def _accuracy(model: Classifier, data: Samples) -> float:
    return model.margins(data, "Measuring forget accuracy").accuracy
