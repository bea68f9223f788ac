"""The operator's first step: export a model, measure its curvature, and commit to both."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ..circuits import keys
from ..circuits.errors import InputError
from ..circuits.ezkl.engine import check_installed
from ..circuits.ezkl.srs import ceremony_srs, given_srs
from ..circuits.files import StrPath
from ..circuits.progress import log
from ..circuits.records import BACKENDS, EZKL, FISHER_BLOCKS, LAYER, SUMCHECK, Predecessor, Tensor
from ..prover.enrollment import Layer, check_size, commit, predecessor_of, write_model
from ..prover.ezkl import cost_of
from ..prover.fisher import Fisher
from ..prover.workspace import Workspace
from .classifier import Classifier
from .data import Data, Source
from .export import export
from .fisher import FISHER_SAMPLES, sketches
from .inputs import InputSpec
from .layers import Editable, choose, second_moments
from .models import spec_of
from .released import check_export
from .sensitivity import measure_sensitivity
from .trained import untrained_names

CALIBRATION_SAMPLES = 8192


@dataclass(frozen=True)
class Enrolled:
    """What was enrolled."""

    tensors: tuple[Tensor, ...]
    operator: str
    calibration_records: int
    commit_seconds: float  # all but the export, its check and the calibration pass
    expected: str | None = None  # what a step will cost, with the ezkl backend
    predecessor: Predecessor | None = None  # the models that this one replaces


def enroll(
    model: nn.Module,
    calibration: Data,
    workspace: StrPath,
    *,
    editable: Sequence[str] = (),
    requesters: Sequence[keys.PublicKey] = (),
    key: keys.PrivateKey = None,
    spec: InputSpec | None = None,
    samples: int | None = None,
    backend: str = SUMCHECK,
    srs: StrPath | None = None,
    fisher: Fisher | None = None,
    base: nn.Module | None = None,
    after: StrPath | None = None,
) -> Enrolled:
    """Make a workspace for `model`, which is left as it is.

    `calibration` holds the model's inputs, of which at most `samples` are used. `editable` holds
    globs over parameter names. `requesters` may make requests; by default the operator alone may.
    `spec` is recorded in the release. For the `backend` "ezkl", `srs` is a file to use in the place
    of the public ceremony's. With `fisher`, the curvature is Fisher blocks, which need labels.

    Without `editable`, the layers are chosen among those that were trained: the ones that are not
    frozen, and that differ from `base`, the model that this one was fine-tuned from. `after`
    is the evidence folder of an enrolled model that this one replaces.
    """
    samples = (FISHER_SAMPLES if fisher else CALIBRATION_SAMPLES) if samples is None else samples
    _check_arguments(samples, backend, srs)
    predecessor = None if after is None else _predecessor(Path(after), srs)
    signer, allowed = keys.private_key(key), [keys.public_hex(public) for public in requesters]
    inputs = Source(calibration, "calibration", labelled=fisher is not None).sample(samples)
    classifier = Classifier(model, inputs.x)
    patterns = [editable] if isinstance(editable, str) else editable
    editables = choose(classifier, patterns, untrained_names(model, base))
    spec = spec or spec_of(model)
    if spec.classes is not None and len(spec.classes) != classifier.classes:
        raise InputError(
            f"{len(spec.classes)} classes are named for {classifier.classes} outputs; name each one"
        )
    least = _least_tensors(editables, fisher, len(inputs))
    check_size(least, backend)
    setup = (given_srs(srs) or ceremony_srs()) if backend == EZKL else None
    with Workspace(Path(workspace)).creating() as draft:
        log.info("Exporting the model")
        graph = export(classifier, editables, spec)
        if (sensitivity := measure_sensitivity(classifier, editables, inputs)) is not None:
            sensitivity.save(draft.sensitivity)
        with draft.staged():
            if fisher is None:
                moments = second_moments(classifier, editables, inputs, "Calibrating")
            else:
                shapes = [tensor.factor_shape for tensor in least]
                moments = sketches(
                    classifier, editables, inputs, shapes, fisher.damping, draft.staging
                )
            started = time.perf_counter()
            layers = [
                Layer(e.name, e.input_axis, m) for e, m in zip(editables, moments, strict=True)
            ]
            tensors = write_model(draft, graph, layers)
        del graph, layers, moments
        seconds = time.perf_counter() - started
        check_export(classifier, draft.release, inputs.x)
        log.info("Committing to %s editable weights", f"{sum(t.size for t in tensors):,}")
        started = time.perf_counter()
        header = commit(draft, tensors, signer, allowed, srs=setup, predecessor=predecessor)
    seconds += time.perf_counter() - started
    expected = str(cost_of(header)) if backend == EZKL else None
    return Enrolled(header.tensors, header.operator, len(inputs), seconds, expected, predecessor)


def _predecessor(after: Path, srs: StrPath | None) -> Predecessor:
    """Describe the chain in an evidence folder, or in the workspace that holds one.

    An ezkl chain is verified with its own workspace's SRS, where that workspace is at hand.
    """
    evidence = Workspace(after).evidence if Workspace(after).evidence.is_dir() else after
    own_srs = Workspace(evidence.absolute().parent).srs
    return predecessor_of(evidence, own_srs if own_srs.is_file() else srs)


def _check_arguments(samples: int, backend: str, srs: StrPath | None) -> None:
    if samples < 1:
        raise InputError("--samples must be at least 1")
    if backend not in BACKENDS:
        raise InputError(f"--backend is one of {', '.join(BACKENDS)}")
    if backend == EZKL:
        check_installed()
    elif srs is not None:
        raise InputError(f"only --backend {EZKL} takes an SRS; {SUMCHECK} has no trusted setup")


def _least_tensors(
    editables: Sequence[Editable], fisher: Fisher | None, records: int
) -> list[Tensor]:
    """The tensors as far as they are known before calibration, which decides a layer's rank."""
    total, tensors = sum(editable.weight.numel() for editable in editables), []
    for own in editables:
        groups, rank = len(own.view(own.weight)), 1
        if fisher is not None:
            groups, _, rank = fisher.factor_shape(own.weight.numel(), total, records)
        axis, kind = 1 if own.input_axis else 0, LAYER if fisher is None else FISHER_BLOCKS
        tensors.append(Tensor(own.name, tuple(own.weight.shape), axis, 0, kind, groups, rank))
    return tensors
