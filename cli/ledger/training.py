"""The trainer's and the operator's commands."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ...circuits.errors import InputError
from ...circuits.files import new_folder, write_new
from .. import options
from ..console import say
from .access import OptionalWhere, Url, reach

Evidence = Annotated[Path, Option(metavar="DIR", help="The model's evidence folder.")]
NewFolder = Annotated[Path, Option(metavar="DIR", help="A new folder.")]
Text = Annotated[str | None, Option(metavar="PATH", help="As for `zkunlearn request`.")]


def export(
    out: NewFolder,
    where: OptionalWhere = None,
    url: Url = None,
    subject: Annotated[list[str] | None, Option(metavar="S", help="May be repeated.")] = None,
    record: Annotated[list[str] | None, Option(metavar="ID", help="May be repeated.")] = None,
) -> None:
    """Write a data set, a file for each record, and print its id. By default it has all records."""
    from ...ledger import Selection

    with reach(where, url) as ledger:
        say(ledger.export(out, Selection(subject or None, record or None)).id)


def register(
    evidence: Evidence,
    dataset: Annotated[list[str], Option(metavar="ID", help="What it was trained on; repeatable.")],
    where: OptionalWhere = None,
    url: Url = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="The market's copy, for requests.")
    ] = None,
    retain: Text = None,
    holdout: Text = None,
    weights: Text = None,
    preprocess: Text = None,
    key: Text = None,
    classes: options.Classes = None,
    fraction: Annotated[float | None, Option(metavar="F", help="As for `request`.")] = None,
    max_drop: Annotated[float | None, Option(metavar="F", help="As for `request`.")] = None,
    decoder: Annotated[
        str | None,
        Option(metavar="FILE.py:FUNCTION", help="From a record's bytes to (x, y). [default: .npz]"),
    ] = None,
    workspace: Annotated[
        str | None,
        Option(metavar="DIR", help="Where `erase` unlearns. [default: beside --evidence]"),
    ] = None,
    retrain_only: Annotated[
        bool, Option("--retrain-only", help="Make no requests: only retraining settles this model.")
    ] = False,
) -> None:
    """Register an enrolled model and its lineage, and print its id."""
    from ...ledger import Ledger, Recipe

    if bool(model and retain) == retrain_only:
        raise InputError(
            "give --model and --retain, so that requests can be made, or --retrain-only"
        )
    with reach(where, url) as ledger:
        beside = isinstance(ledger, Ledger) and (evidence.resolve().parent / "private").is_dir()
        workspace = workspace or (str(evidence.resolve().parent) if beside else None)
        files = holdout, weights, preprocess, decoder, key, workspace
        named = list(options.names(classes) or ()) or None
        settings = named, fraction, max_drop
        recipe = Recipe(model, retain, *files, *settings) if model and retain else None
        say(ledger.register(evidence, dataset, recipe).enrollment)


def owed(
    where: OptionalWhere = None,
    url: Url = None,
    model: Annotated[str | None, Option("--model", metavar="ID", help="Only this model.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the requests here.")] = None,
) -> None:
    """List what is owed: a model's id, and a request's digest or `retrain`."""
    with reach(where, url) as ledger:
        debts = ledger.owed(model)
        if out is not None:
            with new_folder(out) as folder:
                for digest in {debt.request for debt in debts if debt.request}:
                    write_new(folder / f"{digest}.zku", ledger.evidence(digest))
    say(*(f"{debt.enrollment} {debt.request or 'retrain'}" for debt in debts))


def answer(
    workspace: Annotated[Path, Option(metavar="DIR", help="The model's workspace.")],
    where: OptionalWhere = None,
    url: Url = None,
    force: Annotated[bool, Option("--force", help="As for `zkunlearn unlearn`.")] = False,
) -> None:
    """Fetch a model's open requests, unlearn, and submit the certificate."""
    from ...prover import settling

    with reach(where, url) as ledger:
        say(f"Answered {settling.answer(ledger, workspace, force=force)} request(s).")


def submit(evidence: Evidence, where: OptionalWhere = None, url: Url = None) -> None:
    """Have a model's new certificates verified and logged."""
    with reach(where, url) as ledger:
        say(f"The log holds {len(ledger.submit(evidence).chain)} certificate(s) of this model.")


def retrained(
    model: Annotated[str, Option("--model", metavar="ID", help="The model that is out of use.")],
    where: OptionalWhere = None,
    url: Url = None,
    successor: Annotated[
        str | None, Option(metavar="ID", help="The registered model that takes its place.")
    ] = None,
    key: options.Key = None,
) -> None:
    """Sign, as its operator, that a model is withdrawn. That settles all that it is owed for."""
    with reach(where, url) as ledger:
        ledger.withdraw(model.lower(), successor and successor.lower(), key)
    say(f"The log says that {model} is withdrawn.")


def unlearned(
    model: Annotated[str, Option("--model", metavar="ID", help="The model that is out of use.")],
    method: Annotated[str, Option(metavar="NAME", help="As given to `zkunlearn forget`.")],
    where: OptionalWhere = None,
    url: Url = None,
    successor: Annotated[
        str | None, Option(metavar="ID", help="That command's result, if it is registered.")
    ] = None,
    key: options.Key = None,
) -> None:
    """Sign, as its operator, that a model was unlearned without a certificate. Receipts say so."""
    with reach(where, url) as ledger:
        ledger.withdraw(model.lower(), successor and successor.lower(), key, method=method.lower())
    say(f"The log says that {model} is withdrawn, and was unlearned by {method.lower()}.")


def evidence(
    model: Annotated[str, Option("--model", metavar="ID")],
    out: NewFolder,
    where: OptionalWhere = None,
    url: Url = None,
) -> None:
    """Fetch a model's logged chain, for `zkunlearn verify`. It holds the masks."""
    with reach(where, url) as ledger:
        ledger.fetch_evidence(model, out)
