"""`zkunlearn request`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import options
from .console import say
from .job import Job


def request(
    evidence: options.Evidence,
    model: options.ModelOption,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the request.")],
    job: Job,
    fraction: Annotated[
        float | None,
        Option(metavar="F", help="Mask this share of the editable weights, without a search."),
    ] = None,
    max_drop: options.MaxDrop = None,
    score: Annotated[
        str,
        Option(metavar="NAME", help="How to rank weights: compensated, or the paper's zk-apex."),
    ] = "compensated",
    damping: options.Damping = None,
    key: options.Key = None,
) -> None:
    """Find the smallest mask that forgets some data, and sign a request for it."""
    from ..unlearning import requesting

    loaded = job.loaded(model)
    made = requesting.request(
        evidence,
        loaded.model.module,
        loaded.forget,
        loaded.retain,
        out,
        holdout=loaded.holdout,
        fraction=fraction,
        key=key,
        score=score,
        **options.given(max_drop=max_drop, damping=damping),
    )
    say(*made.summary(), f"Wrote {out}. Its mask is computed from personal data: guard it so.")
