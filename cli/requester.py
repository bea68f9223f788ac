"""`zkunlearn request`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import options
from .console import say


def request(
    evidence: options.Evidence,
    model: options.ModelOption,
    forget: Annotated[Path, Option(metavar="DATA", help=f"What to forget: {options.DATA_HELP}.")],
    retain: Annotated[Path, Option(metavar="DATA", help="Some of the data that stays.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the request.")],
    holdout: Annotated[
        Path | None,
        Option(metavar="DATA", help="Records that the model never saw. Needed to forget records."),
    ] = None,
    fraction: Annotated[
        float | None,
        Option(metavar="F", help="Mask this share of the editable weights, without a search."),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(metavar="F", help="The most retain accuracy that a search may cost. [default: 0.1]"),
    ] = None,
    score: Annotated[
        str,
        Option(metavar="NAME", help="How to rank weights: compensated, or the paper's zk-apex."),
    ] = "compensated",
    damping: options.Damping = None,
    weights: options.Weights = None,
    preprocess: options.Preprocess = None,
    classes: options.Classes = None,
    key: options.Key = None,
) -> None:
    """Find the smallest mask that forgets some data, and sign a request for it."""
    from ..unlearning import read_data, requesting

    files = [read_data(path) for path in (forget, retain, holdout) if path is not None]
    loaded = options.model_from(model, weights, preprocess, classes)
    forgotten, retained, *unseen = loaded.datasets(*files)
    made = requesting.request(
        evidence,
        loaded.module,
        forgotten,
        retained,
        out,
        holdout=unseen[0] if unseen else None,
        fraction=fraction,
        key=key,
        score=score,
        **options.given(max_drop=max_drop, damping=damping),
    )
    say(*made.summary(), f"Wrote {out}. Its mask is computed from personal data: guard it so.")
