"""The operator's first step: export a model, measure its curvature, and commit to both."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from ..circuits import keys
from ..circuits.errors import InputError
from ..circuits.files import StrPath
from ..circuits.progress import log
from ..circuits.records import Tensor
from ..prover.enrollment import Layer, commit, write_model
from ..prover.workspace import Workspace
from .classifier import Classifier
from .data import Data, Source
from .export import export
from .inputs import InputSpec
from .layers import choose, second_moments
from .models import spec_of
from .released import Released

CALIBRATION_SAMPLES = 8192
_EXPORT_TOLERANCE = 1e-3  # of the largest logit


@dataclass(frozen=True)
class Enrolled:
    """What was enrolled."""

    tensors: tuple[Tensor, ...]
    operator: str
    calibration_records: int
    commit_seconds: float  # all but the export, its check and the calibration pass


def enroll(
    model: nn.Module,
    calibration: Data,
    workspace: StrPath,
    *,
    editable: Sequence[str] = (),
    requesters: Sequence[keys.PublicKey] = (),
    key: keys.PrivateKey = None,
    spec: InputSpec | None = None,
    samples: int = CALIBRATION_SAMPLES,
) -> Enrolled:
    """Make a workspace for `model`, which is left as it is.

    `calibration` holds the model's inputs, of which at most `samples` are used. `editable` holds
    globs over parameter names. `requesters` may make requests; by default the operator alone may.
    `spec` is recorded in the release.
    """
    if samples < 1:
        raise InputError("--samples must be at least 1")
    signer, allowed = keys.private_key(key), [keys.public_hex(public) for public in requesters]
    inputs = Source(calibration, "calibration", labelled=False).sample(samples)
    classifier = Classifier(model, inputs.x)
    editables = choose(classifier, [editable] if isinstance(editable, str) else editable)
    spec = spec or spec_of(model)
    if spec.classes is not None and len(spec.classes) != classifier.classes:
        raise InputError(
            f"{len(spec.classes)} classes are named for {classifier.classes} outputs; name each one"
        )
    with Workspace(Path(workspace)).creating() as draft:
        log.info("Exporting the model")
        graph = export(classifier, editables, spec)
        moments = second_moments(classifier, editables, inputs, "Calibrating")
        started = time.perf_counter()
        layers = [Layer(e.name, e.input_axis, m) for e, m in zip(editables, moments, strict=True)]
        tensors = write_model(draft, graph, layers)
        del graph, layers, moments
        seconds = time.perf_counter() - started
        _check_export(classifier, Released(draft.release), inputs.x)
        log.info("Committing to %s editable weights", f"{sum(t.size for t in tensors):,}")
        started = time.perf_counter()
        commit(draft, tensors, signer, allowed)
    seconds += time.perf_counter() - started
    return Enrolled(tuple(tensors), keys.public_hex(signer.public_key()), len(inputs), seconds)


@torch.no_grad()
def _check_export(classifier: Classifier, released: Released, x: torch.Tensor) -> None:
    for size in (1, 3):
        batch = x[torch.arange(size) % len(x)]
        expected, found = classifier(batch), released.logits(batch)
        allowed = _EXPORT_TOLERANCE * float(expected.abs().max())
        if found.shape != expected.shape or not float((found - expected).abs().max()) <= allowed:
            raise InputError(
                "the ONNX export computes other scores than the model; remove whatever is random "
                "or depends on the batch size in its forward pass"
            )
