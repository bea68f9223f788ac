"""`audit`, `check-release` and `scope-demo`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from . import options
from .console import BROKEN_MODEL, CONTROL_FAILED, REJECTED, TOO_FEW_RECORDS, say
from .job import Job

if TYPE_CHECKING:
    from ..attacks import Conclusion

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
    fail_on_leak: Annotated[
        bool, Option("--fail-on-leak", help="Exit 0 only on a pass, as `check-release` does.")
    ] = False,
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
    if fail_on_leak:
        _exit_unless_passed(found.conclusion)


def check_release(
    release: Annotated[Path, Argument(metavar="RELEASE", help="A release folder.")],
    forget: Forget,
    reading: options.Reading,
    holdout: Annotated[
        Path | None,
        Option(metavar="DATA", help="Unseen records, unless a whole class was forgotten."),
    ] = None,
    retain: Annotated[
        Path | None,
        Option(metavar="DATA", help="Training records that stay, to show that the model works."),
    ] = None,
) -> None:
    """Test a released file on the forget data.

    Exits 0 only if the model works and a material leak is ruled out, which needs --retain or
    --holdout. A leak exits 1, too few records 3, a failed control 4 and a broken model 5.
    """
    from ..attacks import spot_check
    from ..unlearning import Released

    released = Released(release)
    paths = options.given(forget=forget, holdout=holdout, retain=retain)
    files = [reading.read(path) for path in paths.values()]
    datasets = released.datasets(files, reading.preprocess, options.names(reading.classes))
    check = spot_check(released, **dict(zip(paths, datasets, strict=True)))
    say(check)
    _exit_unless_passed(check.conclusion)


def _exit_unless_passed(conclusion: "Conclusion") -> None:
    from ..attacks import Conclusion

    statuses = {
        Conclusion.LEAK: REJECTED,
        Conclusion.TOO_FEW: TOO_FEW_RECORDS,
        Conclusion.CONTROL_FAILED: CONTROL_FAILED,
        Conclusion.BROKEN: BROKEN_MODEL,
    }
    if conclusion != Conclusion.PASSED:
        raise Exit(statuses[conclusion])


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
