"""The other ways to forget: `train`, `forget` and `compare`."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..circuits.errors import InputError
from ..circuits.files import check_new_folder, new_folder
from . import options
from .console import say
from .job import Job

Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the method.")
]
Seed = Annotated[
    int | None,
    Option(
        metavar="N", min=0, max=2**62, help="Repeat a run. A certified method then states no bound."
    ),
]
METHOD_HELP = (
    "retrain, sisa, noisy, langevin, fine-tune, ascent, ngp, scrub, pgu, salun, srf-on, "
    "bad-teacher, marginal, feature-penalty, feature-barycenter or file.py:Class. "
    "NAME+warp wraps it in WARP."
)


def train(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="Where training starts. It must not have seen the data."),
    ],
    method: Annotated[str, Option(metavar="NAME", help="sisa or langevin.")],
    data: Annotated[
        Path, Option("--data", metavar="DATA", help=f"All of it: {options.DATA_HELP}.")
    ],
    state: Annotated[Path, Option(metavar="DIR", help="A new folder, for what a deletion needs.")],
    loading: options.Loading,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for the model.")] = None,
    settings: Settings = None,
    seed: Seed = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Train a model from which records can later be deleted exactly, or with a bound."""
    from ..unlearning import make_state
    from ..unlearning.data import Source
    from ..unlearning.methods.forgetting import save_model

    _check_apart(state, out)
    file, loaded = loading.read(data), loading.load(model)
    (records,), given = loaded.datasets(file), dict(options.pairs(settings, "--set"))
    with options.cluster(scheduler):
        trained = make_state(method, loaded.module, records, state, settings=given, seed=seed)
    say(f"Trained on {len(records):,} records. Keep {state} private, for `zkunlearn forget`.")
    if out is not None:
        with new_folder(out) as draft:
            save_model(trained, Source(records, "training").sample(1).x, draft, loaded.spec)
        say(f"The model is in {out}, as ONNX and as safetensors.")


def forget(
    method: Annotated[str, Option(metavar="NAME", help=METHOD_HELP)],
    model: options.ModelOption,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the result.")],
    job: Job,
    base: options.Base,
    attribute: Annotated[
        str | None,
        Option(metavar="NAME", help="The column of --data that a feature method forgets."),
    ] = None,
    state: Annotated[Path | None, Option(metavar="DIR", help="What `train` made.")] = None,
    train: options.Train = None,
    settings: Settings = None,
    max_drop: options.MaxDrop = None,
    seed: Seed = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Forget by a method that has no zero-knowledge certificate, and export the result."""
    from ..unlearning import methods
    from ..unlearning.methods.catalog import named

    _check_apart(state, out)
    chosen, warp = named(method, dict(options.pairs(settings, "--set")))
    groups = None
    if attribute is None:
        loaded, forgotten, retained, unseen, _ = job.loaded(model)
    elif job.data is None or job.forget or job.retain:
        raise InputError("with --attribute, give all records as --data")
    else:
        files = [job.read(path) for path in (job.data, job.holdout) if path]
        loaded, forgotten, groups = job.load(model), None, files[0].column(attribute)
        retained, unseen, *_ = *loaded.datasets(*files), None
    with options.cluster(scheduler):
        done = methods.forget(
            chosen,
            loaded.module,
            forgotten,
            retained,
            warp=warp,
            holdout=unseen,
            attribute=groups,
            train=options.recipe(train),
            base=base.load(model),
            state=state,
            seed=seed,
            **options.given(max_drop=max_drop),
        )
    done.save(out, loaded.spec)
    say(*done.summary(), f"The model is in {out}, as ONNX and as safetensors.")


def compare(
    job: Job,
    base: options.Base,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=options.MODEL_HELP)
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The page. Its JSON goes beside it.")] = Path(
        "comparison.html"
    ),
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="group-obs, or as for `forget`. [default: all]"),
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="METHOD.NAME=VALUE", help="A method's setting.")
    ] = None,
    train: options.Train = None,
    seed: Annotated[
        int, Option(metavar="N", min=0, max=2**62, help="For all but certified noise.")
    ] = 0,
    seeds: Annotated[int, Option(metavar="N", help="Retrained models, as controls.")] = 3,
    shadows: Annotated[
        int, Option(metavar="N", help="Shadow models for each method's U-LiRA.")
    ] = 0,
    skip: Annotated[
        list[str] | None, Option(metavar="NAME", help="An attack to leave out.")
    ] = None,
    max_drop: options.MaxDrop = None,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="Keeps finished runs. [default: beside the page]")
    ] = None,
    demo: Annotated[bool, Option("--demo", help="Compare them on the demo's digits.")] = False,
    scheduler: options.Scheduler = None,
) -> None:
    """Run ways of forgetting on your model, attack each result, and write one page of it."""
    from ..attacks import comparing, comparison_report, report

    report.report_paths(out, comparison_report.MARK)
    given: dict[str, Any] = options.given(
        methods=method, max_drop=max_drop, train=options.recipe(train)
    )
    if demo:
        from ..unlearning import digits

        made, title = digits.prepare(), "the demo's digits"
        subjects = made.model, made.forget, made.retain, made.holdout
        given = {"train": digits.train} | given
    elif model is None:
        raise InputError("give --model and the data, or --demo")
    else:
        loaded, title = job.loaded(model), Path(model).name
        subjects = loaded.model.module, loaded.forget, loaded.retain, loaded.need_holdout()
        given["base"] = base.load(model)
    with options.cluster(scheduler), tempfile.TemporaryDirectory() as scratch:
        found = comparing.compare(
            *subjects,
            settings=dict(options.pairs(settings, "--set")),
            seed=seed,
            seeds=seeds,
            shadows=shadows,
            skip=skip or (),
            cache=cache or (scratch if demo else out.with_suffix(".cache")),
            **given,
        )
    comparison_report.write_comparison(found, out, title=title)
    say(*comparison_report.table(found), f"Wrote {out} and {out.with_suffix('.json')}.")


def _check_apart(state: Path | None, out: Path | None) -> None:
    """Before the work, since a state cannot go back."""
    if out is not None:
        check_new_folder(out)
        if state is not None and (
            out.resolve().is_relative_to(state.resolve())
            or state.resolve().is_relative_to(out.resolve())
        ):
            raise InputError("--state is private and --out is not, so keep them apart")
