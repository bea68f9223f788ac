"""`zkunlearn request`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options
from .console import say
from .job import Job


def request(
    source: Annotated[
        Path,
        Argument(
            metavar="DIR",
            help="The workspace, to measure on its release. Or its evidence folder, to forecast "
            "on your copy of the model.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the request.")],
    job: Job,
    base: options.Base,
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="Your copy of the model. A workspace needs none, or only its architecture.",
        ),
    ] = None,
    train: options.Train = None,
    pending: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="An unanswered request to search on top of. [default: those beside --out]",
        ),
    ] = None,
    alone: Annotated[
        bool, Option("--no-pending", help="Ignore the unanswered requests beside --out.")
    ] = False,
    fraction: Annotated[
        float | None,
        Option(metavar="F", help="Mask this share of the editable weights, without a search."),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            metavar="F",
            help="The accuracy that the whole chain may lose, beyond sampling error. "
            "[default: 0.03]",
        ),
    ] = None,
    score: Annotated[
        str,
        Option(metavar="NAME", help="How to rank weights: compensated, or the paper's zk-apex."),
    ] = "compensated",
    damping: options.Damping = None,
    key: options.Key = None,
) -> None:
    """Find a mask that forgets some data and keeps the model useful, and sign a request for it."""
    from ..prover.workspace import Workspace
    from ..unlearning import requesting, signing
    from ..unlearning.masks.start import history_at

    history_at(source, with_model=model is not None)  # names a wrong folder before loading starts
    loaded = job.loaded(model or Workspace(source).release)
    made = requesting.request(
        source,
        loaded.model.module,
        loaded.forget,
        loaded.retain,
        out,
        holdout=loaded.holdout,
        train=options.recipe(train),
        base=base.load(model),
        pending=pending or (() if alone else None),
        fraction=fraction,
        key=key,
        score=score,
        digests=signing.record_digests(loaded.forget_file),
        **options.given(max_drop=max_drop, damping=damping),
    )
    say(
        *made.summary(),
        f"Wrote {out}. It is computed from personal data: guard it so.",
        f"With {signing.opening_path(out)}, the records' owner can check that it covers them.",
    )
