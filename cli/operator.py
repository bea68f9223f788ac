"""The operator's commands: `enroll`, `unlearn` and `export`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..circuits.errors import InputError
from . import options
from .console import say

if TYPE_CHECKING:
    from ..circuits.records import Predecessor
    from ..unlearning.checking import AccuracyCheck


def enroll(
    model: Annotated[str, Argument(metavar="MODEL", help=options.MODEL_HELP)],
    calibration: Annotated[
        Path, Option(metavar="DATA", help=f"Inputs that you may keep: {options.DATA_HELP}.")
    ],
    workspace: Annotated[Path, Option(metavar="DIR", help="Where to make the workspace.")],
    loading: options.Loading,
    base: options.Base,
    editable: Annotated[
        list[str] | None,
        Option(
            metavar="GLOB",
            help="Parameters that requests may edit. [default: trained ones, by architecture]",
        ),
    ] = None,
    requester: Annotated[
        list[str] | None,
        Option(metavar="PUB", help="A public key that may make requests. [default: yours]"),
    ] = None,
    after: Annotated[
        Path | None,
        Option(metavar="EVIDENCE", help="The evidence of the model that this one replaces."),
    ] = None,
    samples: Annotated[
        int | None,
        Option(metavar="N", help="The most calibration records. [default: 8192; Fisher: 512]"),
    ] = None,
    backend: options.Backend = "sumcheck",
    srs: options.Srs = None,
    curvature: Annotated[
        str, Option(metavar="NAME", help="layer, or ZK-APEX's fisher-blocks, which needs labels.")
    ] = "layer",
    block_size: Annotated[
        int | None, Option(metavar="B", help="The most weights in a Fisher block. [default: 256]")
    ] = None,
    rank: Annotated[
        int | None, Option(metavar="R", help="Its highest rank. [default: what fits in 1 GiB]")
    ] = None,
    damping: options.Damping = None,
    key: options.Key = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Export a model, and commit to it and to its curvature."""
    from ..circuits.records import CURVATURES, FISHER_BLOCKS
    from ..unlearning import Fisher, enrolling

    settings = options.given(block_size=block_size, rank=rank, damping=damping)
    if curvature not in CURVATURES:
        raise InputError(f"--curvature is one of {', '.join(CURVATURES)}")
    if settings and curvature != FISHER_BLOCKS:
        raise InputError(f"--block-size, --rank and --damping need --curvature {FISHER_BLOCKS}")
    fisher = Fisher(**settings) if curvature == FISHER_BLOCKS else None
    data, loaded = loading.read(calibration), loading.load(model)
    with options.cluster(scheduler):
        done = enrolling.enroll(
            loaded.module,
            data.inputs(loaded.spec) if fisher is None else loaded.datasets(data)[0],
            workspace,
            editable=editable or (),
            requesters=requester or (),
            key=key,
            spec=replace(loaded.named_from(data), features=data.features),
            samples=samples,
            backend=backend,
            srs=srs,
            fisher=fisher,
            base=base.load(model),
            after=after,
        )
    say(
        f"Editable{'' if editable else ' (the default; --editable changes it)'}:",
        *(f"  {tensor.name}  {' x '.join(map(str, tensor.shape))}" for tensor in done.tensors),
        f"Enrolled {sum(tensor.size for tensor in done.tensors):,} editable weights, with "
        f"{done.calibration_records:,} calibration records. Committing took "
        f"{done.commit_seconds:.1f} s.",
        *([done.expected] if done.expected else []),
        *([_replacement(done.predecessor)] if done.predecessor else []),
        f"Operator key: {done.operator}",
        f"Give {workspace / 'evidence'} to requesters and verifiers. "
        f"The model is {workspace / 'release' / 'model.onnx'}.",
    )


def _replacement(predecessor: "Predecessor") -> str:
    return (
        f"It replaces the model {predecessor.models[0].enrollment}. Requests that were answered "
        f"before, and that the new chain does not certify: {predecessor.requests:,}."
    )


def unlearn(
    workspace: options.Workspace,
    requests: Annotated[
        list[Path], Argument(metavar="FILE...", help="Requests. One certificate answers them all.")
    ],
    reading: options.Reading,
    dry_run: Annotated[bool, Option("--dry-run", help="Solve, but change nothing.")] = False,
    check: Annotated[
        list[Path] | None,
        Option(
            metavar="DATA", help="Apply the step only if the accuracy on this, which stays, holds."
        ),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            metavar="F",
            help="The accuracy that --check may lose, beyond sampling error. [default: 0.03]",
        ),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Answer even if the guard expects that to wreck the model.")
    ] = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Answer a request: edit the model, prove the edit, and replace the release."""
    from .. import prover

    if max_drop is not None and not check:
        raise InputError("--max-drop limits the loss on --check DATA; give that too")
    accuracy = _accuracy_check(workspace, check, reading, max_drop) if check else None
    if dry_run:
        refusal = prover.dry_run(workspace, *requests, force=force, check=accuracy).refusal
        verdict = (
            f"The step would be refused: {refusal}." if refusal else "The request can be answered."
        )
        lines = [f"{verdict} This was a dry run: nothing was changed."]
    else:
        with options.cluster(scheduler):
            lines = prover.unlearn(workspace, *requests, force=force, check=accuracy).summary()
    for result in accuracy.results if accuracy else ():
        say(f"Accuracy on {result.name}: {result.before:.1%} before, {result.after:.1%} after")
    say(*lines)


def _accuracy_check(
    workspace: Path, paths: list[Path], reading: options.Reading, max_drop: float | None
) -> "AccuracyCheck":
    """The value of --check, with its files read as the release's inputs."""
    from ..prover.workspace import Workspace
    from ..unlearning import Released
    from ..unlearning.checking import AccuracyCheck

    space, files = Workspace(workspace), [reading.read(path) for path in paths]
    with space.held():
        classes = options.names(reading.classes)
        data = Released(space.release).datasets(files, reading.preprocess, classes)
    named = dict(zip(map(str, paths), data, strict=True))
    return AccuracyCheck(named, **options.given(max_drop=max_drop))


def export(
    workspace: options.Workspace,
    model: options.ModelOption,
    out: Annotated[
        Path,
        Option(metavar="PATH", help="A .safetensors file or, for a Hugging Face model, a folder."),
    ],
    weights: options.Weights = None,
) -> None:
    """Save the release's weights for torch."""
    from ..unlearning import load_release, save_weights

    module = options.Loading(weights=weights).load(model).module
    release = workspace / "release" if (workspace / "release").is_dir() else workspace
    save_weights(load_release(module, release), out)
    say(f"Saved the released weights as {out}.")
