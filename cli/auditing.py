"""`audit`, `check-release` and `scope-demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from . import options
from .console import REJECTED, say

Forget = Annotated[Path, Option(metavar="DATA", help=f"What was forgotten: {options.DATA_HELP}.")]
Train = Annotated[
    str | None,
    Option(metavar="FILE.py:FUNCTION", help="Your training recipe, from tensors x, y to a model."),
]


def audit(
    workspace: Annotated[Path, Argument(metavar="DIR", help="A folder with evidence and release.")],
    model: Annotated[str, Option("--model", metavar="MODEL", help="The model before unlearning.")],
    forget: Forget,
    retain: Annotated[Path, Option(metavar="DATA", help="The rest of the training data.")],
    holdout: Annotated[Path, Option(metavar="DATA", help="Records that the model never saw.")],
    out: Annotated[Path, Option(metavar="FILE", help="The page. Its JSON goes beside it.")],
    train: Train = None,
    seeds: Annotated[int | None, Option(metavar="N", help="Retrained models. [default: 3]")] = None,
    shadows: Annotated[int | None, Option(metavar="N", help="Shadow models. [default: 16]")] = None,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="Keeps those models. [default: beside the page]")
    ] = None,
    base: Annotated[
        str | None, Option(metavar="MODEL", help="The public model that MODEL was fine-tuned from.")
    ] = None,
    base_weights: options.Weights = None,
    skip: Annotated[
        list[str] | None, Option(metavar="NAME", help="An attack to leave out.")
    ] = None,
    pictures: Annotated[
        bool, Option("--pictures", help="Put forgotten records and reconstructions in the page.")
    ] = False,
    fail_on_leak: Annotated[bool, Option("--fail-on-leak", help="Exit 1 on a leak.")] = False,
    operator: Annotated[str | None, Option(metavar="PUB", help="As for `verify`.")] = None,
    weights: options.Weights = None,
    preprocess: options.Preprocess = None,
    classes: options.Classes = None,
) -> None:
    """Attack a certified model, and write a report of what its certificate does not cover."""
    from ..attacks import auditing, report
    from ..unlearning import read_data
    from ..unlearning.user_code import load_function

    report.report_paths(out)
    files = [read_data(path) for path in (forget, retain, holdout)]
    before = options.model_from(model, weights, preprocess, classes)
    has_base = base is not None or base_weights is not None
    found = auditing.audit_release(
        workspace,
        before.module,
        *before.datasets(*files),
        operator=operator,
        train=train and load_function(train),
        base=options.model_from(base or model, base_weights, None, None).module
        if has_base
        else None,
        seeds=auditing.SEEDS if seeds is None else seeds,
        shadows=auditing.SHADOWS if shadows is None else shadows,
        cache=cache or out.with_suffix(".cache"),
        skip=skip or (),
        class_names=before.spec.classes,
    )
    report.write_report(found, out, title=workspace.resolve().name, pictures=pictures)
    say(*report.table(found), f"Wrote {out} and {out.with_suffix('.json')}.")
    if fail_on_leak and found.leaks:
        raise Exit(REJECTED)


def check_release(
    release: Annotated[Path, Argument(metavar="RELEASE", help="A release folder.")],
    forget: Forget,
    holdout: Annotated[
        Path | None,
        Option(metavar="DATA", help="Unseen records, unless a whole class was forgotten."),
    ] = None,
    preprocess: options.Preprocess = None,
    classes: options.Classes = None,
) -> None:
    """Run a released file on the forget data. Exits 1 if it plainly still knows it."""
    from ..attacks import spot_check
    from ..unlearning import Released

    released = Released(release)
    paths = [forget] if holdout is None else [forget, holdout]
    forgotten, *unseen = released.datasets(paths, preprocess, options.names(classes))
    say(check := spot_check(released, forgotten, unseen[0] if unseen else None))
    if check.still_known:
        raise Exit(REJECTED)


def scope_demo() -> None:
    """Show five certificates that verify while the harm stands, and the checks that catch them."""
    from ..attacks.scope import demonstrate

    with tempfile.TemporaryDirectory() as folder:
        for number, shown in enumerate(demonstrate(Path(folder)), start=1):
            say(
                f"{number}. {shown.title}.",
                f"   Verifier: {str(shown.verdict).splitlines()[0]}",
                f"   Harm:     {shown.harm:.0%} {shown.harm_is}.",
                f"   Caught:   {shown.caught or 'no check can catch this.'}",
            )
