"""`audit`, `check-release` and `scope-demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from . import options
from .console import REJECTED, say
from .job import Job

Forget = Annotated[Path, Option(metavar="DATA", help=f"What was forgotten: {options.DATA_HELP}.")]


def audit(
    workspace: Annotated[Path, Argument(metavar="DIR", help="A folder with evidence and release.")],
    model: Annotated[str, Option("--model", metavar="MODEL", help="The model before unlearning.")],
    out: Annotated[Path, Option(metavar="FILE", help="The page. Its JSON goes beside it.")],
    job: Job,
    base: options.Base,
    train: options.Train = None,
    seeds: Annotated[int | None, Option(metavar="N", help="Retrained models. [default: 3]")] = None,
    shadows: Annotated[int | None, Option(metavar="N", help="Shadow models. [default: 16]")] = None,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="Keeps those models. [default: beside the page]")
    ] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="NAME", help="An attack to leave out.")
    ] = None,
    pictures: Annotated[
        bool, Option("--pictures", help="Put forgotten records and reconstructions in the page.")
    ] = False,
    fail_on_leak: Annotated[bool, Option("--fail-on-leak", help="Exit 1 on a leak.")] = False,
    operator: Annotated[str | None, Option(metavar="PUB", help="As for `verify`.")] = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Attack a certified model, and write a report of what its certificate does not cover."""
    from ..attacks import auditing, report

    report.report_paths(out)
    loaded = job.loaded(model)
    with options.cluster(scheduler):
        found = auditing.audit_release(
            workspace,
            loaded.model.module,
            loaded.forget,
            loaded.retain,
            loaded.need_holdout(),
            operator=operator,
            train=options.recipe(train),
            base=base.load(model),
            cache=cache or out.with_suffix(".cache"),
            skip=skip or (),
            class_names=loaded.model.spec.classes,
            **options.given(seeds=seeds, shadows=shadows),
        )
    report.write_report(found, out, title=workspace.resolve().name, pictures=pictures)
    say(*report.table(found), f"Wrote {out} and {out.with_suffix('.json')}.")
    if fail_on_leak and found.leaks:
        raise Exit(REJECTED)


def check_release(
    release: Annotated[Path, Argument(metavar="RELEASE", help="A release folder.")],
    forget: Forget,
    reading: options.Reading,
    holdout: Annotated[
        Path | None,
        Option(metavar="DATA", help="Unseen records, unless a whole class was forgotten."),
    ] = None,
) -> None:
    """Run a released file on the forget data. Exits 1 if it plainly still knows it."""
    from ..attacks import spot_check
    from ..unlearning import Released

    released = Released(release)
    files = [reading.read(path) for path in (forget, holdout) if path]
    forgotten, *unseen = released.datasets(
        files, reading.preprocess, options.names(reading.classes)
    )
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
