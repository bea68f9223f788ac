"""The operator's commands: `enroll`, `unlearn` and `export`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..circuits.errors import InputError
from . import options
from .console import say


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
        )
    say(
        f"Editable{'' if editable else ' (the default; --editable changes it)'}:",
        *(f"  {tensor.name}  {' x '.join(map(str, tensor.shape))}" for tensor in done.tensors),
        f"Enrolled {sum(tensor.size for tensor in done.tensors):,} editable weights, with "
        f"{done.calibration_records:,} calibration records. Committing took "
        f"{done.commit_seconds:.1f} s.",
        *([done.expected] if done.expected else []),
        f"Operator key: {done.operator}",
        f"Give {workspace / 'evidence'} to requesters and verifiers. "
        f"The model is {workspace / 'release' / 'model.onnx'}.",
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
        Option(metavar="DATA", help="With --dry-run, show the accuracy on this, before and after."),
    ] = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Answer a request: edit the model, prove the edit, and replace the release."""
    from .. import prover

    if check and not dry_run:
        raise InputError("--check only previews; add --dry-run")
    if not dry_run:
        with options.cluster(scheduler):
            done = prover.unlearn(workspace, *requests)
        say(
            f"Zeroed {done.newly_masked:,} more weights ({done.masked:,} in all).",
            f"Certificate {done.step} is {done.certificate}. The release has been replaced.",
        )
        return
    weights = prover.preview(workspace, *requests)
    if check:
        from ..unlearning import compare_accuracy

        release, named = workspace / "release", options.names(reading.classes)
        files = [reading.read(path) for path in check]
        results = compare_accuracy(
            release, weights, files, preprocess=reading.preprocess, classes=named
        )
        for path, (before, after) in zip(check, results, strict=True):
            say(f"Accuracy on {path}: {before:.1%} before, {after:.1%} after")
    say("The request can be answered. This was a dry run: nothing was changed.")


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
