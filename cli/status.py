"""The operator's `status` command."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Option

from . import options
from .console import json_failures, say


def status(
    workspace: options.Workspace,
    as_json: Annotated[bool, Option("--json", help="Print the status as JSON.")] = False,
) -> None:
    """Show a workspace's steps, the accuracy budget that they used, and what to do next."""
    from .. import prover

    with json_failures(as_json):
        found = prover.status(workspace)
    if as_json:
        say(json.dumps(asdict(found)))
    else:
        say(*found.summary())
