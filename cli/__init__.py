"""The `zkunlearn` command: parse, call, print. Each command imports what it needs as it runs."""

import signal
import sys

import typer

from . import console, ledger
from .auditing import audit, check_release, scope_demo
from .demo import demo
from .forgetting import compare, forget, train
from .groups import flattened
from .keygen import keygen
from .operator import enroll, export, unlearn
from .requester import request
from .status import status
from .verifying import export_circuits, verify

app = typer.Typer(
    help="Verifiable machine unlearning: edit a model, and prove the edit in zero knowledge.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks can show local variables, which hold secrets
)
for _command in (
    demo,
    keygen,
    enroll,
    request,
    unlearn,
    status,
    verify,
    export,
    export_circuits,
    audit,
    check_release,
    scope_demo,
    train,
    forget,
    compare,
):
    app.command()(console.reporting(flattened(_command)))
app.add_typer(ledger.app, name="ledger")


def main() -> None:
    """The entry point."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts go
    app(prog_name="zkunlearn")
